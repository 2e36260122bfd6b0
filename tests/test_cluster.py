"""Jobs on a real cluster of several nodes on loopback: lost processes, GPUs, and submission."""

import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from unittest.mock import patch

import psutil
import pytest
from helpers import by_name, cli, marked, results, run_cli, upload
from toys import CRASH, HANG, GpuShare, NoBackbone

import nullsift
from benchmarks.servers import free_port, ray_head
from nullsift.actors.examination import Recipe
from nullsift.jobs.engine.stages import Resources, cuts_by_kind, measuring_stages
from nullsift.jobs.inputs.listing import list_input
from nullsift.jobs.store.locations import locate
from nullsift.jobs.store.parts import read_parts

NODE = {"object_store_memory": 200 * 2**20}
DASHBOARD_PORT = free_port()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, s3_server):
    with (
        patch.dict(os.environ, TOY_SECONDS="0.1"),
        ray_head(tmp_path_factory.mktemp("home"), DASHBOARD_PORT, num_cpus=1, **NODE) as cluster,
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


def map_actors():
    """Only those of the cluster that this process started."""
    children = psutil.Process().children(recursive=True)
    return [
        each for each in children if each.is_running() and each.name().startswith("ray::MapWorker")
    ]


@pytest.mark.parametrize("storage", ["disk", "s3"])
def test_lost_processes_and_hostile_files_leave_one_row_each(
    storage, cluster, real_photos, toy_calibration, bucket, tmp_path
):
    expected = by_name(nullsift.Detector(toy_calibration).score(real_photos.iterdir()))
    source, out = shutil.copytree(real_photos, tmp_path / "uploads"), tmp_path / "scores"
    (source / "crash.png").write_bytes(marked(CRASH))
    (source / "hang.png").write_bytes(marked(HANG))
    if storage == "s3":
        source, out = upload(source, f"{bucket}/uploads"), f"{bucket}/scores"
    arguments = (
        "score",
        source,
        "--out",
        out,
        "--calibration",
        toy_calibration,
        "--decode-seconds",
        2,
    )
    environment = os.environ | {"RAY_ADDRESS": cluster.address}
    doomed = cluster.add_node(num_cpus=1, **NODE)

    with running(arguments, environment) as driver:
        wait_for_more_rows(out, driver)
        driver.kill()
    assert 0 < committed(out) < 200

    with running(arguments, environment) as driver:
        wait_for_more_rows(out, driver)
        map_actors()[-1].kill()
        spare = cluster.add_node(num_cpus=1, **NODE)
        cluster.remove_node(doomed, allow_graceful=False)
        assert committed(out) < 222
        assert driver.wait(240) == 0, driver.stderr.read()
    cluster.remove_node(spare)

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


def test_two_backbones_share_a_gpu(cluster, real_photos):
    import ray

    from nullsift.jobs.engine.pools import through_pools

    cluster.add_node(num_cpus=1, num_gpus=1, **NODE)
    statistics = [GpuShare(name, NoBackbone(name, name)) for name in "ab"]
    stages = measuring_stages(statistics, Recipe(cuts_by_kind(statistics)), Resources())
    with ray.init(cluster.address):
        listed = ray.data.from_arrow(next(list_input(locate(real_photos))).slice(0, 8))
        rows = through_pools(listed, stages, 4).take_all()
    assert {row[each.raw_column][0] for row in rows for each in statistics} == {0.5}
