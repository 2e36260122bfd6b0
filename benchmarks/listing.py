"""Listing S3 behind a 50 ms delay, against one paginator, and the bytes that a tar shard moves.

Run `python -m benchmarks.listing [KEYS]`. It starts its own server on loopback.
"""

import asyncio
import hashlib
import io
import multiprocessing
import os
import statistics
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import boto3
import urllib3
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest

from benchmarks import servers
from nullsift.jobs.inputs.planning import plan
from nullsift.jobs.inputs.tars import members
from nullsift.jobs.store.locations import locate

DELAY_SECONDS = 0.05
REPEATS = 3
BUCKET = "listing"
LAYOUTS: dict[str, Callable[[int], str]] = {
    "random": lambda number: f"{hashlib.md5(str(number).encode()).hexdigest()}.jpg",
    "sequential": lambda number: f"img_{number:09}.jpg",
    "by-day": lambda number: f"2026/{1 + number % 12:02}/{1 + number // 12 % 28:02}/{number}.jpg",
}


def fill(port: int, keys: Iterable[str]) -> None:
    """Empty objects, with less work for each than boto3 does."""
    signer = S3SigV4Auth(boto3.Session().get_credentials(), "s3", "us-east-1")
    pool = urllib3.PoolManager(maxsize=8)

    def put(key: str) -> None:
        request = AWSRequest("PUT", f"http://127.0.0.1:{port}/{BUCKET}/{key}", data=b"")
        signer.add_auth(request)
        assert pool.request("PUT", request.url, headers=dict(request.headers)).status == 200

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(put, keys))


def _relay(port: int, server_port: int, received: Any) -> None:
    async def copy(source: Any, sink: Any, is_request: bool) -> None:
        with suppress(ConnectionError):
            while data := await source.read(2**20):
                if is_request:
                    await asyncio.sleep(DELAY_SECONDS)
                else:
                    received.value += len(data)
                sink.write(data)
                await sink.drain()
        sink.close()

    async def serve(reader: Any, writer: Any) -> None:
        answers, requests = await asyncio.open_connection("127.0.0.1", server_port)
        await asyncio.gather(copy(reader, requests, True), copy(answers, writer, False))

    async def run() -> None:
        await (await asyncio.start_server(serve, "127.0.0.1", port)).serve_forever()

    asyncio.run(run())


@contextmanager
def delayed(server_port: int) -> Iterator[Any]:
    """Points S3 clients at a relay that holds each request back. Gives its count of bytes."""
    port, received = servers.free_port(), multiprocessing.Value("q", 0)
    relay = multiprocessing.Process(target=_relay, args=(port, server_port, received))
    relay.start()
    os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{port}"
    try:
        yield received
    finally:
        relay.kill()


def compare(layout: str, count: int) -> None:
    paginator = boto3.client("s3").get_paginator("list_objects_v2")

    def one_paginator() -> list[str]:
        pages = paginator.paginate(Bucket=BUCKET, Prefix=f"{layout}/")
        return [f"s3://{BUCKET}/{item['Key']}" for page in pages for item in page["Contents"]]

    def one_worker() -> list[str]:
        tables = plan(locate(f"s3://{BUCKET}/{layout}")).tables()
        return [path for table in tables for path in table["path"].to_pylist()]

    expected = sorted(f"s3://{BUCKET}/{layout}/{LAYOUTS[layout](n)}" for n in range(count))
    seconds: dict[Callable[[], list[str]], list[float]] = {one_paginator: [], one_worker: []}
    for _ in range(REPEATS):
        for way, times in seconds.items():
            start = time.perf_counter()
            paths = way()
            times.append(time.perf_counter() - start)
            assert sorted(paths) == expected
    theirs, ours = map(statistics.median, seconds.values())
    print(
        f"{count:,} {layout} keys: {theirs:.1f} s by paginator, {ours:.2f} s, {theirs / ours:.1f}x"
    )


def stream_shard(received: Any, size: int) -> None:
    before = received.value
    (table,) = plan(locate(f"s3://{BUCKET}/shards")).tables()
    listed = received.value
    samples = sum(1 for _ in members(table.to_pylist()[0]))
    print(
        f"a tar shard of {size:,} bytes: {listed - before:,} to list it, "
        f"{received.value - listed:,} to read its {samples:,} samples"
    )


def _shard() -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as shard:
        for number in range(500):
            member = tarfile.TarInfo(f"{number}.jpg")
            member.size = 100_000
            shard.addfile(member, io.BytesIO(os.urandom(member.size)))
    return buffer.getvalue()


def main(count: int = 100_000) -> None:
    port, shard = servers.free_port(), _shard()
    servers.stay_on_loopback(port)
    with tempfile.TemporaryDirectory() as folder, servers.s3_server(Path(folder), port):
        boto3.client("s3").create_bucket(Bucket=BUCKET)
        boto3.client("s3").put_object(Bucket=BUCKET, Key="shards/0.tar", Body=shard)
        for layout, key in LAYOUTS.items():
            fill(port, (f"{layout}/{key(number)}" for number in range(count)))
        with delayed(port) as received:
            for layout in LAYOUTS:
                compare(layout, count)
            stream_shard(received, len(shard))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
