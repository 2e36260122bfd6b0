"""Objects in S3, through boto3 and its usual settings for credentials and endpoint."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Self

import boto3
from botocore.config import Config
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    IncompleteReadError,
    ReadTimeoutError,
    ResponseStreamingError,
)

from nullsift.detectors.errors import MissingError
from nullsift.jobs.store.storage import Entry, Location, storage_error

ATTEMPTS = 5


@cache
def _client() -> Any:
    config = Config(
        retries={"mode": "standard", "total_max_attempts": ATTEMPTS}, max_pool_connections=32
    )
    return boto3.Session().client("s3", config=config)


class S3Location(Location):
    @property
    def _address(self) -> dict[str, str]:
        bucket, _, key = self.text.removeprefix("s3://").partition("/")
        return {"Bucket": bucket, "Key": key}

    def stat(self) -> Entry:
        if not self._address["Key"]:
            raise MissingError(f"{self} is a bucket")
        with self._errors():
            head = _client().head_object(**self._address)
        return Entry(self, head["ContentLength"], head["ETag"], head["ETag"])

    def walk(self, **options: str) -> Iterator[Entry]:
        bucket, prefix = (self / "")._address.values()
        with self._errors():
            for page in (
                _client()
                .get_paginator("list_objects_v2")
                .paginate(Bucket=bucket, Prefix=prefix, **options)
            ):
                for item in page.get("Contents", []):
                    if not item["Key"].endswith("/"):  # Consoles make these to stand for folders.
                        location = type(self)(f"s3://{bucket}/{item['Key']}")
                        yield Entry(location, item["Size"], item["ETag"], item["ETag"])

    def children(self) -> list[Self]:
        return [self / entry.location.name for entry in self.walk(Delimiter="/")]

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        if size == 0:
            return b""
        span = {"Range": f"bytes={offset}-{offset + size - 1}"} if size else {}

        def get() -> bytes:
            return bytes(_client().get_object(**self._address, **span)["Body"].read())

        with self._errors():
            for _ in range(ATTEMPTS - 1):  # boto3 retries the request, but not the body's transfer.
                try:
                    return get()
                except (IncompleteReadError, ReadTimeoutError, ResponseStreamingError):
                    continue
            return get()

    def write(self, data: bytes) -> None:
        with self._errors():
            _client().put_object(**self._address, Body=data)

    def create(self, data: bytes) -> bool:
        with self._errors():
            try:
                _client().put_object(**self._address, Body=data, IfNoneMatch="*")
            except ClientError as error:
                if error.response["Error"]["Code"] in (
                    "PreconditionFailed",
                    "ConditionalRequestConflict",
                ):
                    return False
                raise
        return True

    def delete(self) -> None:
        with self._errors():
            _client().delete_object(**self._address)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            code, message = (error.response["Error"].get(part) for part in ("Code", "Message"))
            raise storage_error(
                self, code in ("404", "NoSuchKey"), f"S3 {code} ({message})"
            ) from error
        except BotoCoreError as error:
            raise storage_error(self, False, str(error).partition(":")[0]) from error
