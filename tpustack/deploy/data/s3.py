"""Reading `s3://` inputs with the user's own AWS credentials, which never leave this computer."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

import boto3
import botocore
import botocore.config
import botocore.exceptions


@dataclass(frozen=True)
class S3File:
    name: str
    size: int
    etag: str
    open: Callable[[], IO[bytes]]


def listing(url: str, most: int) -> list[S3File]:
    """The files of a folder, or the one file. Raises ValueError."""
    bucket, _, key = url.removeprefix("s3://").rstrip("/").partition("/")
    try:
        session = boto3.Session()
        anonymous = botocore.config.Config(signature_version=botocore.UNSIGNED)
        client = session.client("s3", config=None if session.get_credentials() else anonymous)
        folder = f"{key}/" if key else ""
        pages = client.get_paginator("list_objects_v2").paginate(
            Bucket=bucket, Prefix=folder, PaginationConfig={"MaxItems": most}
        )
        items = {item["Key"][len(folder) :]: item for page in pages for item in page.get("Contents", [])}
        if not items and key:
            first = client.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1).get("Contents", [])
            items = {key.rpartition("/")[2]: item for item in first if item["Key"] == key}
    except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError) as error:
        raise ValueError(f"cannot be listed: {error}. Check the name and your AWS credentials.") from None

    def open_object(item: dict[str, str]) -> IO[bytes]:
        return client.get_object(Bucket=bucket, Key=item["Key"], IfMatch=item["ETag"])["Body"]

    return [
        S3File(name, item["Size"], item["ETag"], functools.partial(open_object, item))
        for name, item in items.items()
        if not item["Key"].endswith("/")
    ]
