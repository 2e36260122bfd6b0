"""Objects in S3. pyarrow's file system can't fetch a version, and reads with two requests."""

import io
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any, Self, TypeVar

from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    IncompleteReadError,
    ReadTimeoutError,
    ResponseStreamingError,
)

from nullsift.detectors.errors import MissingError, StorageError
from nullsift.jobs.store.s3_client import ATTEMPTS, client
from nullsift.jobs.store.storage import RANGE_BYTES, Entry, Location, storage_error

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MISSING = ("404", "NoSuchKey", "NoSuchVersion")
DENIED = ("403", "AccessDenied")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Page:
    """Part of a listing: each object's key, size and ETag, and the token for the next part."""

    objects: list[tuple[str, int, str]]
    token: str | None


@dataclass(frozen=True)
class S3Location(Location):
    version_id: str | None = None

    @property
    def bucket(self) -> str:
        return self.text.removeprefix("s3://").partition("/")[0]

    @property
    def key(self) -> str:
        return self.text.removeprefix("s3://").partition("/")[2]

    def stat(self) -> Entry:
        with self._reading() as address:
            return self._entry(client().head_object(**address))

    def is_file(self) -> bool:
        try:
            # Some stores and tools give a folder an empty object of its name.
            return bool(self.stat().size) or not self._first_key(f"{self.key}/")
        except MissingError:
            return False
        except StorageError as refusal:
            # A policy for `uploads/*` says nothing of `uploads`, which is then taken as a prefix.
            if (
                _is_denial(refusal.__cause__)
                and self._first_key(self.key) != self.key
                and self._first_key(f"{self.key}/") is not None
            ):
                return False
            raise

    def page(self, **options: object) -> Page:
        """One request for the keys below, with the options of ListObjectsV2."""
        with self._errors():
            found = client().list_objects_v2(
                **{"Bucket": self.bucket, "Prefix": (self / "").key} | options
            )
        return Page(
            found["Objects"], found["NextContinuationToken"] if found.get("IsTruncated") else None
        )

    def files(self, objects: list[tuple[str, int, str]]) -> list[tuple[str, int, str]]:
        """With whole paths, and without the keys that consoles make to stand for folders."""
        top = f"s3://{self.bucket}/"
        return [(top + key, size, etag) for key, size, etag in objects if key[-1] != "/"]

    def walk(self, **options: str) -> Iterator[Entry]:
        while True:
            page = self.page(**options)
            for path, size, etag in self.files(page.objects):
                yield Entry(S3Location(path), size, etag)
            if not page.token:
                return
            options["ContinuationToken"] = page.token

    def children(self) -> list[Self]:
        return [self / entry.location.name for entry in self.walk(Delimiter="/")]

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        if size == 0:
            return b""
        span = {"Range": f"bytes={offset}-{offset + size - 1}"} if size else {}
        return self._transfer(lambda address: client().get_object(**address, **span)["Body"].read())

    def read_if_small(self, most_bytes: int) -> tuple[Entry, bytes | None]:
        def get(address: dict[str, str]) -> tuple[Entry, bytes | None]:
            response = client().get_object(**address)
            with closing(response["Body"]) as body:
                is_small = response["ContentLength"] <= most_bytes
                return self._entry(response), body.read() if is_small else None

        return self._transfer(get)

    def stream(self) -> IO[bytes]:
        return io.BufferedReader(_Download(self), RANGE_BYTES)

    def write(self, data: bytes) -> None:
        with self._errors():
            client().put_object(Bucket=self.bucket, Key=self.key, Body=data)

    def create(self, data: bytes) -> bool:
        with self._errors():
            try:
                client().put_object(Bucket=self.bucket, Key=self.key, Body=data, IfNoneMatch="*")
            except ClientError as error:
                if _code(error) in ("PreconditionFailed", "ConditionalRequestConflict"):
                    return False
                raise
        return True

    def delete(self) -> None:
        with self._errors():
            client().delete_object(Bucket=self.bucket, Key=self.key)

    def _entry(self, response: dict[str, Any]) -> Entry:
        return Entry(self, response["ContentLength"], response["ETag"])

    def _transfer(self, get: Callable[[dict[str, str]], Result]) -> Result:
        """boto3 retries a request, but not the transfer of its body."""
        with self._reading() as address:
            for _ in range(ATTEMPTS - 1):
                with suppress(IncompleteReadError, ReadTimeoutError, ResponseStreamingError):
                    return get(address)
            return get(address)

    def _first_key(self, prefix: str) -> str | None:
        """Empty if no key starts so, and None if S3 won't tell."""
        with suppress(StorageError):
            return "".join(key for key, _, _ in self.page(Prefix=prefix, MaxKeys=1).objects)
        return None

    @contextmanager
    def _reading(self) -> Iterator[dict[str, str]]:
        if not self.key:
            raise MissingError(f"{self} is a bucket")
        version = {"VersionId": self.version_id} if self.version_id else {}
        with self._errors():
            try:
                yield {"Bucket": self.bucket, "Key": self.key} | version
            except ClientError as error:
                # S3 denies a missing key to those who may list only part of the bucket.
                is_denied = _is_denial(error) and not version
                if is_denied and self._first_key(self.key) not in (None, self.key):
                    raise storage_error(self, True, error) from error
                raise

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            cause = f"S3 {_code(error)} ({error.response['Error'].get('Message')})"
            if _code(error) == "InvalidObjectState":
                cause = "archived in S3 (restore it first)"
            raise storage_error(self, _code(error) in MISSING, cause) from error
        except BotoCoreError as error:
            raise storage_error(self, False, str(error).partition(":")[0]) from error


class _Download(io.RawIOBase):
    """One GET, begun again only after a broken connection or a far seek."""

    def __init__(self, location: S3Location) -> None:
        self.location, self.position = location, 0
        self.body: Any = None
        self.unchanged: dict[str, str] = {}

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        target = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self.position}[whence]
        if self.body and 0 <= target - self.position <= RANGE_BYTES:
            while self.position < target and self.read(target - self.position):
                pass
        else:
            self._hang_up()
        self.position = target
        return target

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self.location._transfer(lambda address: self._receive(address, len(view)))
        view[: len(data)] = data
        self.position += len(data)
        return len(data)

    def close(self) -> None:
        self._hang_up()
        super().close()

    def _receive(self, address: dict[str, str], count: int) -> bytes:
        try:
            if self.body is None:
                span = {"Range": f"bytes={self.position}-"} if self.position else {}
                response = client().get_object(**address, **span, **self.unchanged)
                self.body, self.unchanged = response["Body"], {"IfMatch": response["ETag"]}
            return bytes(self.body.read(count))
        except (BotoCoreError, ClientError) as error:
            self._hang_up()
            if _code(error) == "InvalidRange":  # Past the end.
                return b""
            raise

    def _hang_up(self) -> None:
        if self.body:
            self.body.close()
        self.body = None


def _code(error: BaseException | None) -> str | None:
    return error.response["Error"].get("Code") if isinstance(error, ClientError) else None


def _is_denial(error: BaseException | None) -> bool:
    return _code(error) in DENIED
