"""The part of Cloud Storage's JSON API that Google's client and ours use."""

import json
import re
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from tpustack.rehearsal.buckets import Buckets, Draft, Item
from tpustack.rehearsal.web import BLOCK, HttpError, Request, Response, Route

PAGE = 1000
Require = Callable[[Request, str, str], None]


@dataclass
class _Upload:
    bucket: str
    wanted: Item
    generation: str | None
    draft: Draft
    done: Item | None = None


class StorageApi:
    def __init__(self, buckets: Buckets, require: Require, describe: Callable[[str], Item]) -> None:
        self.buckets, self._require, self._describe = buckets, require, describe
        self._uploads: dict[str, _Upload] = {}

    def routes(self) -> list[Route]:
        return [
            ("GET", "/storage/v1/b/{}", self._bucket),
            ("GET", "/storage/v1/b/{}/iam/testPermissions", self._test_permissions),
            ("GET", "/storage/v1/b/{}/o", self._list),
            ("GET", "(?:/download)?/storage/v1/b/{}/o/{}", self._get),
            ("DELETE", "/storage/v1/b/{}/o/{}", self._delete),
            ("POST", "/storage/v1/b/{}/o/{}/rewriteTo/b/{}/o/{}", self._rewrite),
            ("POST", "/upload/storage/v1/b/{}/o", self._upload),
            ("PUT", "/upload/sessions/{}", self._continue),
            ("DELETE", "/upload/sessions/{}", self._cancel),
        ]

    def _allow(self, request: Request, verb: str, bucket: str) -> None:
        self.buckets[bucket]
        self._require(request, f"storage.{verb}", bucket)

    def _allow_write(self, request: Request, bucket: str, name: str) -> None:
        self._allow(request, "objects.create", bucket)
        if name in self.buckets[bucket].items:
            self._allow(request, "objects.delete", bucket)

    def _bucket(self, request: Request, bucket: str) -> Item:
        self._allow(request, "buckets.get", bucket)
        return self._describe(bucket)

    def _test_permissions(self, request: Request, bucket: str) -> Item:
        try:
            self._allow(request, request.query["permissions"].removeprefix("storage."), bucket)
        except HttpError:
            return {}
        return {"permissions": [request.query["permissions"]]}

    def _list(self, request: Request, bucket: str) -> Item:
        self._allow(request, "objects.list", bucket)
        prefix, delimiter, after = (request.query.get(key, "") for key in ("prefix", "delimiter", "pageToken"))
        entries: dict[str, Item | None] = {}
        for name, item in self.buckets[bucket].items.copy().items():
            if name.startswith(prefix):
                end = name.find(delimiter, len(prefix)) if delimiter else -1
                entries[name if end < 0 else name[: end + len(delimiter)]] = item if end < 0 else None
        names = sorted(name for name in entries if name > after)
        shown = names[: min(int(request.query.get("maxResults", PAGE)), PAGE)]
        answer = {
            "items": [entries[name] for name in shown if entries[name]],
            "prefixes": [name for name in shown if not entries[name]],
            "nextPageToken": shown[-1] if len(shown) < len(names) else None,
        }
        return {key: value for key, value in answer.items() if value}

    def _get(self, request: Request, bucket: str, name: str) -> Any:
        self._allow(request, "objects.get", bucket)
        item, file = self.buckets[bucket].open(name)
        size, asked = int(item["size"]), re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("range", ""))
        start, end = 0, size
        if asked:
            start = int(asked[1]) if asked[1] else max(size - int(asked[2]), 0)
            end = min(int(asked[2]) + 1, size) if asked[1] and asked[2] else size
        wrong = request.query.get("generation", item["generation"]) != item["generation"]
        if wrong or request.query.get("alt") != "media" or (asked and start >= size > 0):
            file.close()
            if wrong or request.query.get("alt") == "media":
                raise HttpError(404 if wrong else 416, f"No such generation or range of {bucket}/{name}")
            return item
        headers = {
            "Content-Type": item["contentType"],
            "x-goog-generation": item["generation"],
            "x-goog-hash": f"crc32c={item['crc32c']},md5={item['md5Hash']}",
        }
        if partial := bool(asked and size):
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        return Response(_blocks(file, start, end), end - start, 206 if partial else 200, headers)

    def _delete(self, request: Request, bucket: str, name: str) -> Response:
        self._allow(request, "objects.delete", bucket)
        self.buckets[bucket].delete(name, request.query.get("ifGenerationMatch"))
        return Response(status=204)

    def _rewrite(self, request: Request, bucket: str, name: str, target_bucket: str, target: str) -> Item:
        self._allow(request, "objects.get", bucket)
        self._allow_write(request, target_bucket, target)
        item = self.buckets[target_bucket].copy(
            self.buckets[bucket], name, target, request.query.get("ifGenerationMatch")
        )
        return {"done": True, "totalBytesRewritten": item["size"], "objectSize": item["size"], "resource": item}

    def _upload(self, request: Request, bucket: str) -> Any:
        kind, content = request.query.get("uploadType"), request.blocks()
        wanted = request.json() if kind == "resumable" else {}
        if kind == "multipart":
            wanted, content = _multipart(request)
        wanted = {"name": request.query.get("name", ""), **wanted}
        self._allow_write(request, bucket, wanted["name"])
        upload = _Upload(bucket, wanted, request.query.get("ifGenerationMatch"), Draft(self.buckets[bucket].folder))
        if kind == "resumable":
            self._uploads[session := secrets.token_hex(16)] = upload
            # A session's address is its own authorisation.
            where = request.base if "/t/" in request.base else f"{request.base}/t/{request.token}"
            return Response(headers={"Location": f"{where}/upload/sessions/{session}"})
        for block in content:
            upload.draft.add(block)
        return self._finish(upload, request)

    def _continue(self, request: Request, session: str) -> Any:
        upload = self._uploads.get(session)
        match = re.fullmatch(r"bytes (?:(\d+)-\d+|\*)/(\d+|\*)", request.headers.get("content-range", ""))
        if upload is None or match is None or int(match[1] or 0) > upload.draft.size:
            raise HttpError(400 if upload else 404, "No such upload session, or a bad Content-Range.")
        if upload.done:
            return upload.done
        position = int(match[1] or 0)
        for block in request.blocks():
            if position + len(block) > upload.draft.size:
                upload.draft.add(block[upload.draft.size - position :])
            position += len(block)
        if match[2] == str(upload.draft.size):
            return self._finish(upload, request)
        return Response(status=308, headers={"Range": f"bytes=0-{upload.draft.size - 1}"} if upload.draft.size else {})

    def _cancel(self, request: Request, session: str) -> Response:
        if (upload := self._uploads.pop(session, None)) and not upload.done:
            upload.draft.path.unlink()
        return Response(status=499)

    def _finish(self, upload: _Upload, request: Request) -> Item:
        sums, wanted = upload.draft.sums(), dict(upload.wanted)
        for claim in filter(None, request.headers.get("x-goog-hash", "").split(",")):
            kind, _, value = claim.strip().partition("=")
            wanted["md5Hash" if kind == "md5" else kind] = value
        if any(wanted.get(key, sums[key]) != sums[key] for key in ("md5Hash", "crc32c")):
            upload.draft.path.unlink()
            raise HttpError(400, "The provided hash does not match the calculated one.")
        upload.done = self.buckets[upload.bucket].commit(
            wanted["name"], upload.draft.path, wanted | sums, upload.generation
        )
        return upload.done


def _multipart(request: Request) -> tuple[Item, Iterator[bytes]]:
    boundary = b"--" + request.headers["content-type"].partition("boundary=")[2].strip('"').encode()
    _, described, content, _ = b"".join(request.blocks()).split(boundary)
    return json.loads(described.partition(b"\r\n\r\n")[2]), iter([content.partition(b"\r\n\r\n")[2][:-2]])


def _blocks(file: IO[bytes], start: int, end: int) -> Iterator[bytes]:
    with file:
        file.seek(start)
        while start < end and (block := file.read(min(BLOCK, end - start))):
            start += len(block)
            yield block
