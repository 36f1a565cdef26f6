"""Serves a function's bundle under functions-framework, on loopback and to the rehearsal alone.

Run by path, and imports nothing from tpustack: the function must find all that it needs in its own bundle.
"""

import logging
import os
import sys
import threading

import flask
import functions_framework
from werkzeug.serving import make_server


def main() -> None:
    source, target = sys.argv[1:]
    sys.path.insert(0, source)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    app = functions_framework.create_app(target, f"{source}/main.py")
    secret = sys.stdin.readline().strip()
    app.before_request(lambda: flask.abort(403) if flask.request.headers.get("Authorization") != secret else None)
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.port, flush=True)
    sys.stdin.read()  # ends when the cloud does, however it does
    os._exit(0)


if __name__ == "__main__":
    main()
