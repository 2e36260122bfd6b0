"""Jobs on a real cluster of several nodes on loopback: lost processes, GPUs, and submission."""

import os
import shutil
import subprocess
import time
import uuid
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import psutil
import pytest
from helpers import by_name, cli, marked, results, run_cli, upload
from toys import CRASH, HANG, GpuShare

import nullsift
from benchmarks.servers import free_port, ray_head
from nullsift import NullsiftError
from nullsift.actors.examination import Recipe
from nullsift.detectors.backbones import Backbone
from nullsift.jobs.engine.job import Job
from nullsift.jobs.engine.running import run
from nullsift.jobs.engine.stages import Resources, cuts_by_kind, measuring_stages
from nullsift.jobs.inputs.listing import list_input
from nullsift.jobs.store.lease import leased
from nullsift.jobs.store.locations import locate
from nullsift.jobs.store.parts import read_parts

pytestmark = pytest.mark.slow

NODE = {"object_store_memory": 200 * 2**20}
DASHBOARD_PORT = free_port()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, s3_server):
    with (
        patch.dict(os.environ, TOY_SECONDS="0.05"),
        ray_head(tmp_path_factory.mktemp("home"), DASHBOARD_PORT, num_cpus=0, **NODE) as cluster,
    ):
        yield cluster


@contextmanager
def running(arguments, environment):
    with subprocess.Popen(cli(*arguments), env=environment, stderr=subprocess.PIPE) as driver:
        try:
            yield driver
        finally:
            driver.kill()


def committed(out):
    return sum(len(part) for part in read_parts(locate(out), ["row_id"]))


def wait_for_more_rows(out, driver):
    before, deadline = committed(out), time.monotonic() + 120
    while committed(out) <= before:
        assert driver.poll() is None, driver.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.3)


def workers():
    """Only those of the cluster that this process started."""
    children = psutil.Process().children(recursive=True)
    return [
        each for each in children if each.is_running() and each.name().startswith("ray::WorkerHost")
    ]


@contextmanager
def node(cluster, **resources):
    # Nodes that shared this folder would unpack a submitted job over each other.
    added = cluster.add_node(runtime_env_dir_name=uuid.uuid4().hex, num_cpus=1, **resources, **NODE)
    try:
        yield added
    finally:
        cluster.remove_node(added, allow_graceful=False)


def test_a_job_uses_the_nodes_that_join_and_survives_what_is_lost(
    cluster, real_photos, toy_calibration, shared_bucket, tmp_path
):
    expected = by_name(nullsift.Detector(toy_calibration).score(real_photos.iterdir()))
    source = shutil.copytree(real_photos, tmp_path / "uploads")
    (source / "crash.png").write_bytes(marked(CRASH))
    (source / "hang.png").write_bytes(marked(HANG))
    source, out = upload(source, f"{shared_bucket}/lost/uploads"), f"{shared_bucket}/lost/scores"
    options = "--out", out, "--calibration", toy_calibration, "--decode-seconds", 2
    environment = os.environ | {"RAY_ADDRESS": cluster.address}

    with running(["score", source, *options], environment) as driver:
        while not (locate(out) / "_run.json").is_file():
            assert driver.poll() is None, driver.stderr.read()
            time.sleep(0.3)
        time.sleep(3)
        with node(cluster):
            wait_for_more_rows(out, driver)
        with node(cluster):
            wait_for_more_rows(out, driver)
            driver.kill()
            assert b"the job was killed, or Ray died. Ray's logs are in" in driver.stderr.read()

    with node(cluster), running(["score", source, *options], environment) as driver:
        wait_for_more_rows(out, driver)
        assert committed(out) < 222
        workers()[-1].kill()
        assert driver.wait(240) == 0, driver.stderr.read()

    rows = results(out)
    assert len(rows) == 222
    assert by_name(rows) == expected | {"crash.png": None, "hang.png": None}
    assert by_name(rows, "reason")["crash.png"].startswith("the decoder crashed")
    assert by_name(rows, "reason")["hang.png"].startswith("timed out")


def test_a_submitted_job_scores_into_s3(cluster, real_photos, toy_calibration, bucket):
    submit = "submit", "--address", f"http://127.0.0.1:{DASHBOARD_PORT}", "--"
    score = (
        "score",
        real_photos / "0.png",
        "--out",
        f"{bucket}/scores",
        "--calibration",
        upload(toy_calibration, f"{bucket}/c"),
    )
    with node(cluster):
        done = run_cli(*submit, *score)
    assert "1 scored" in done.stdout
    assert [row["status"] for row in results(f"{bucket}/scores")] == ["scored"]
    refused = run_cli(*submit, *score, "--alpha", "0.0001", status=2)
    assert "9,999 references" in refused.stdout
    wrong = run_cli(*submit, *score, status=1, env=os.environ | {"RAY_AUTH_TOKEN": "not-the-token"})
    assert "RAY_AUTH_TOKEN" in wrong.stderr
    logs = "".join(each.stdout + each.stderr for each in (done, refused, wrong))
    assert os.environ["RAY_AUTH_TOKEN"] not in logs
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in logs


def test_models_get_a_whole_gpu_and_one_that_pytorch_cannot_use_is_an_error(
    cluster, real_photos, toy_calibration, tmp_path
):
    import ray
    import torch

    share, out = GpuShare("share", Backbone("none")), locate(tmp_path / "measured")
    pipeline = measuring_stages([share], Recipe(cuts_by_kind([share])), Resources())
    listed = next(list_input(locate(real_photos))).slice(0, 20)
    with node(cluster, num_gpus=1), ray.init(cluster.address), leased(out) as lease:
        run(Job(pipeline, out, lease), [listed], "Measuring")
        cells = [row[share.raw_column] for row in results(out.text)]
        assert cells == [np.float32(1).tobytes()] * 20
        if not torch.cuda.is_available():
            with pytest.raises(NullsiftError, match=r"Ray counts a GPU .* PyTorch can't use it"):
                nullsift.score(real_photos, tmp_path / "scores", calibration=toy_calibration)
