import os
import uuid

import pytest
from helpers import ROOT, run_cli, write_pictures

from benchmarks import servers
from nullsift.jobs.engine.session import ray_session

S3_PORT = servers.free_port()
servers.stay_on_loopback(S3_PORT)
os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "tests"), str(ROOT / "examples")])
os.environ["NULLSIFT_ALLOW_MODULES"] = "toys,sharpness,measured"


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with servers.s3_server(tmp_path_factory.mktemp("s3"), S3_PORT):
        yield


def new_bucket():
    import boto3

    name = f"test-{uuid.uuid4().hex[:12]}"
    boto3.client("s3").create_bucket(Bucket=name)
    return f"s3://{name}"


@pytest.fixture
def bucket(s3_server):
    return new_bucket()


@pytest.fixture(scope="session")
def shared_bucket(s3_server):
    """SeaweedFS is slow to write to a new bucket, and has room for few."""
    return new_bucket()


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path_factory):
    if request.param == "s3":
        return f"{request.getfixturevalue('shared_bucket')}/{uuid.uuid4().hex[:12]}/some prefix"
    return str(tmp_path_factory.mktemp("place"))


@pytest.fixture(scope="module")
def ray_cluster():
    with ray_session():
        yield


@pytest.fixture(scope="session")
def real_photos(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("real"), range(220))


@pytest.fixture(scope="session")
def toy_calibration(real_photos, tmp_path_factory):
    """Needs no weights."""
    out = tmp_path_factory.mktemp("toy")
    run_cli("calibrate", real_photos, "--out", out, "--statistic", "toys.Contrast")
    return out


@pytest.fixture(scope="session")
def tiny_dinov2(tmp_path_factory):
    import torch
    import transformers

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("tiny-dinov2")
    config = transformers.Dinov2Config(
        hidden_size=32, num_hidden_layers=2, num_attention_heads=2, patch_size=28
    )
    transformers.Dinov2Model(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def tiny_vae(tmp_path_factory):
    import diffusers
    import torch

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("tiny-vae")
    blocks = ["DownEncoderBlock2D"] * 4, ["UpDecoderBlock2D"] * 4
    diffusers.AutoencoderKL(3, 3, *blocks, [4] * 4, norm_num_groups=2).save_pretrained(folder)
    return str(folder)
