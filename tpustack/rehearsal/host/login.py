"""A stand-in for SSH, as `login.py SOCKET SCRIPT [--terminal]`. The host's first process calls `serve`.

The client hands over its standard streams, so the script runs among the host's own processes and files.
"""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import termios

CONNECTION_LOST = 255
STREAMS = [0, 1, 2]
IN_A_TERMINAL = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"


def serve(connection: socket.socket) -> None:
    stdin, stdout, stderr = socket.recv_fds(connection, 1, len(STREAMS))[1]
    asked = json.loads(connection.makefile().readline())
    command = ["bash", "-c", asked["script"]]
    if asked["terminal"]:
        command = [sys.executable, "-I", "-S", "-c", IN_A_TERMINAL, *command]
    env = {**os.environ, "TERM": asked["TERM"]}
    process = subprocess.Popen(command, env=env, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True)
    while process.poll() is None:
        if select.select([connection], [], [], 0.02)[0]:  # the client has gone
            os.killpg(process.pid, signal.SIGHUP)
            return
    connection.sendall(bytes([process.returncode if process.returncode >= 0 else 128 - process.returncode]))


def call(address: str, script: str, terminal: bool) -> int:
    with socket.socket(socket.AF_UNIX) as connection, contextlib.ExitStack() as afterwards:
        if terminal:
            columns, rows = os.get_terminal_size(0)
            script = f"stty rows {rows} cols {columns}; {script}"
            afterwards.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
        asked = {"script": script, "terminal": terminal, "TERM": os.environ.get("TERM", "dumb")}
        with contextlib.suppress(OSError, IndexError):
            connection.connect(address)
            socket.send_fds(connection, [b"\0"], STREAMS)
            connection.sendall(f"{json.dumps(asked)}\n".encode())
            return connection.recv(1)[0]
    return CONNECTION_LOST


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(call(sys.argv[1], sys.argv[2], "--terminal" in sys.argv[3:] and os.isatty(0)))
