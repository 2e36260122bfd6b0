"""An S3 server and a Ray head on loopback, for the benchmarks and the tests."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from nullsift.jobs.engine.session import NO_REPORTS, PRIVATE

S3_IDENTITY = """{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List"],
  "credentials": [{"accessKey": "test", "secretKey": "testtest"}]}]}"""


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def stay_on_loopback(s3_port: int) -> None:
    """Call it before Ray or boto3 load."""
    for name in ("RAY_ADDRESS", "AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
        os.environ.pop(name, None)
    os.environ.update(
        NO_REPORTS | PRIVATE,
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{s3_port}",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_ACCESS_KEY_ID="test",
        AWS_SECRET_ACCESS_KEY="testtest",
        # A head gets a home of its own, and must still find the weights.
        HF_HOME=os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface")),
    )


@contextmanager
def s3_server(folder: Path, port: int) -> Iterator[None]:
    """SeaweedFS, or moto where `weed` is not installed."""
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(_s3_command(folder, port), cwd=folder, stdout=log, stderr=log)
    try:
        for _ in range(300):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.2)
        yield
    finally:
        server.kill()
        server.wait()


def _s3_command(folder: Path, port: int) -> list[str]:
    if not shutil.which("weed"):
        return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    (folder / "s3.json").write_text(S3_IDENTITY)
    ports = [
        f"-{part}.port{protocol}={port if (part, protocol) == ('s3', '') else free_port()}"
        for part in ("master", "volume", "filer", "s3")
        for protocol in ("", ".grpc")
    ]
    options = """server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false
        -master.peers=none -master.volumeSizeLimitMB=64 -volume.max=1000 -volume.preStopSeconds=0
        -s3 -s3.port.iceberg=0 -s3.config=s3.json -s3.localSocket=s3.sock
        -filer.localSocket=filer.sock"""
    return ["weed", *options.split(), *ports]


@contextmanager
def ray_head(home: Path, dashboard_port: int, **resources: int) -> Iterator[Any]:
    """A cluster that takes jobs with a token."""
    from ray.cluster_utils import Cluster

    (home / "ray_bootstrap_config.yaml").write_text("{}")  # Or the head asks for cloud metadata.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with patch.dict(os.environ, HOME=str(home), RAY_AUTH_MODE="token", PATH=path):
        head = {"include_dashboard": True, "dashboard_port": dashboard_port}
        # Left to itself, `Cluster` would claim one CPU, whatever the machine has.
        cluster = Cluster(True, head_node_args=head | {"num_cpus": os.cpu_count()} | resources)
        try:
            yield cluster
        finally:
            cluster.shutdown()
