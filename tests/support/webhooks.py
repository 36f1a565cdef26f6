"""A chat service on loopback."""

import contextlib
import http.server
import threading
import types


@contextlib.contextmanager
def chat(status=200, hangs=False):
    """Gives its `address`, and each post that it has `received` as a path and a text."""
    received, closing = [], threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            received.append((self.path, self.rfile.read(int(self.headers["Content-Length"])).decode()))
            if hangs:
                closing.wait()
                return
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"ok")

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield types.SimpleNamespace(address=f"127.0.0.1:{server.server_port}", received=received)
        finally:
            closing.set()
            server.shutdown()
