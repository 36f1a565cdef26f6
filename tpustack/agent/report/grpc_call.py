"""Unary gRPC calls to a server on this host. The agent cannot install grpcio, and needs only this much of HTTP/2."""

from __future__ import annotations

import socket
import struct
from typing import BinaryIO, Sequence

TIMEOUT_SECONDS = 2
MOST_FRAMES = 200
_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _RESET, _SETTINGS, _GO_AWAY = 0, 1, 3, 4, 7
_END_STREAM, _ACKNOWLEDGE, _END_HEADERS = 1, 1, 4


def call(port: int, method: str, requests: Sequence[bytes]) -> list[bytes]:
    """An answer for each request, which is empty if the server refused it. Raises OSError."""
    answers = {2 * index + 1: b"" for index in range(len(requests))}  # by stream
    frames = [_PREFACE, _frame(_SETTINGS, 0, 0, b"")]
    for stream, request in zip(answers, requests):
        frames.append(_frame(_HEADERS, _END_HEADERS, stream, _headers(method)))
        frames.append(_frame(_DATA, _END_STREAM, stream, struct.pack(">BI", 0, len(request)) + request))
    unanswered = set(answers)
    with socket.create_connection(("localhost", port), TIMEOUT_SECONDS) as server, server.makefile("rb") as incoming:
        server.sendall(b"".join(frames))
        for _ in range(MOST_FRAMES):
            kind, flags, stream, payload = _read_frame(incoming)
            if kind == _GO_AWAY:
                break
            if kind == _SETTINGS and not flags & _ACKNOWLEDGE:
                server.sendall(_frame(_SETTINGS, _ACKNOWLEDGE, 0, b""))
            if kind == _DATA and stream in answers:
                answers[stream] += payload
            if kind == _RESET or (kind in (_DATA, _HEADERS) and flags & _END_STREAM):
                unanswered.discard(stream)
            if not unanswered:
                return [answer[5:] for answer in answers.values()]
    raise ConnectionError("the server did not answer every request")


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def _read_frame(incoming: BinaryIO) -> tuple[int, int, int, bytes]:
    head = incoming.read(9)
    if len(head) < 9:
        raise ConnectionError("the server closed the connection")
    kind, flags, stream = struct.unpack(">BBI", head[3:])
    return kind, flags, stream, incoming.read(int.from_bytes(head[:3], "big"))


def _headers(method: str) -> bytes:
    """As HPACK's plain literals, whose names and values must be shorter than 127 bytes."""
    fields = {":method": "POST", ":scheme": "http", ":path": method, ":authority": "localhost"}
    fields.update({"content-type": "application/grpc", "te": "trailers"})
    return b"".join(
        bytes([0, len(name)]) + name.encode() + bytes([len(value)]) + value.encode() for name, value in fields.items()
    )
