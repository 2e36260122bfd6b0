"""Scoring a handful of files, which needs no Ray, and the command line."""

import os
import shutil
import signal
import subprocess
import sys
import zipfile
from contextlib import suppress
from functools import partial
from unittest.mock import patch

import make_samples
import psutil
import pyarrow.parquet as pq
import pytest
import torch
from helpers import ROOT, by_name, cli, marked, results, run_cli, write_pictures
from PIL import Image
from toys import NOT_FINITE

import nullsift
from nullsift import NullsiftError, UsageError
from nullsift.actors.sandbox import Sandbox
from nullsift.detectors.passes import PassRunner

pytestmark = pytest.mark.slow  # The calibration comes from the command line.


@pytest.fixture
def photos(tmp_path):
    return write_pictures(tmp_path / "photos", range(1000, 1006))


@pytest.fixture
def score(toy_calibration, tmp_path):
    return lambda source, **options: nullsift.score(
        source, tmp_path / "scores", calibration=toy_calibration, **options
    )


def test_every_manifest_row_gets_one_row_with_its_columns(photos, score, tmp_path):
    (photos / "notes.jpg").write_text("not a picture")
    (photos / "odd.png").write_bytes(marked(NOT_FINITE))
    names = ["1000.png", "1000.png", "notes.jpg", "gone.png", "odd.png", ""]
    (photos / "list.csv").write_text(
        "\n".join(["path,id,status", *(f"{name},0{n},mine" for n, name in enumerate(names))])
    )
    score(photos / "list.csv")
    rows = pq.read_table(tmp_path / "scores").sort_by("id").to_pylist()
    assert [(row["id"], row["input_status"]) for row in rows] == [
        (f"0{n}", "mine") for n in range(6)
    ]
    assert [row["status"] for row in rows] == ["scored"] * 2 + ["error"] * 4
    assert [row["p_value"] is None for row in rows] == [False] * 2 + [True] * 4
    assert [row["reason"] for row in rows[3:5]] == ["not found", "toys.Contrast is not finite"]


def test_a_rerun_with_nothing_new_loads_no_model(photos, score, monkeypatch):
    assert score(photos).processed == 6
    monkeypatch.setattr(PassRunner, "__init__", None)
    assert score(photos).processed == 0


def test_a_larger_batch_size_reaches_the_model(real_photos, toy_calibration):
    detector = nullsift.Detector(toy_calibration, resources=nullsift.Resources(batch_size=100))
    with patch.object(PassRunner, "measure", autospec=True, side_effect=PassRunner.measure) as ran:
        detector.score(sorted(real_photos.iterdir())[:101])
    assert max(len(each) for call in ran.call_args_list for each in call.args[2].values()) == 100


def test_results_inside_the_input_are_not_scored(photos, toy_calibration):
    for _ in range(2):
        assert nullsift.score(photos, photos / "scores", calibration=toy_calibration).files == 6


def test_copies_are_decoded_and_measured_once(photos, toy_calibration):
    detector, paths = nullsift.Detector(toy_calibration), sorted(photos.iterdir())
    detector.score(paths[0])
    copies = [shutil.copy(paths[1], photos / f"copy{number}") for number in range(3)]
    Image.open(paths[1]).save(same_pixels := photos / "other.bmp")
    with (
        patch.object(Sandbox, "run", autospec=True, side_effect=Sandbox.run) as decoded,
        patch.object(PassRunner, "measure", autospec=True, side_effect=PassRunner.measure) as ran,
    ):
        rows = detector.score([*copies, paths[2], same_pixels])
    frames = sum(len(each) for call in ran.call_args_list for each in call.args[2].values())
    assert (decoded.call_count, frames) == (3, 2)
    assert [row["path"] for row in rows] == list(map(str, [*copies, paths[2], same_pixels]))
    assert [row["score"] == rows[0]["score"] for row in rows] == [True, True, True, False, True]


def test_running_out_of_gpu_memory_shrinks_the_batch(photos, toy_calibration, monkeypatch):
    expected = nullsift.Detector(toy_calibration).score(photos.iterdir())
    measure = PassRunner.measure

    def small_memory(self, statistics, pixels, **options):
        if any(len(frames) > 2 for frames in pixels.values()):
            raise torch.OutOfMemoryError
        return measure(self, statistics, pixels, **options)

    monkeypatch.setattr(PassRunner, "measure", small_memory)
    assert by_name(nullsift.Detector(toy_calibration).score(photos.iterdir())) == by_name(expected)


def test_a_worker_that_computes_something_else_is_refused(photos, score, monkeypatch):
    monkeypatch.setenv("TOY_SHIFT", "0.1")
    with pytest.raises(NullsiftError, match="p-values would not hold"):
        score(photos)


def test_wrong_calls_are_refused(photos, score, toy_calibration, tmp_path):
    with pytest.raises(UsageError, match="needs at least 999 references"):
        score(photos, alpha=0.001)
    with pytest.raises(UsageError, match="needs at least 299 references"):
        score(photos, confidence=0.95)
    with pytest.raises(UsageError, match="already holds other files"):
        nullsift.score(toy_calibration, photos, calibration=toy_calibration)
    with pytest.raises(UsageError, match="not a calibration folder"):
        nullsift.Detector(photos)
    damaged = shutil.copytree(toy_calibration, tmp_path / "damaged")
    (damaged / "calibration.safetensors").write_bytes(b"")
    with pytest.raises(UsageError, match="damaged"):
        nullsift.Detector(damaged)


def test_the_command_line_explains_and_exits_2(photos, tmp_path):
    done = run_cli(
        "calibrate", photos, "--out", tmp_path / "out", "--statistic", "toys.Contrast", status=2
    )
    assert "at least 200" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_version_is_shown():
    assert run_cli("--version").stdout == f"nullsift {nullsift.__version__}\n"


def test_a_dry_run_writes_nothing(photos, toy_calibration, tmp_path):
    done = run_cli(
        "score", photos, "--out", tmp_path / "out", "--calibration", toy_calibration, "--dry-run"
    )
    assert "6 files, of which 6 are not scored yet" in done.stdout
    assert not (tmp_path / "out").exists()


def test_the_embedded_ray_is_quiet_private_and_gone_afterwards(
    real_photos, toy_calibration, tmp_path
):
    (home := tmp_path / "home").mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    command = cli("score", real_photos, "--out", tmp_path / "out", "--calibration", toy_calibration)
    driver = psutil.Popen(
        command, env=environment | {"HOME": str(home)}, stderr=subprocess.PIPE, text=True
    )
    started, addresses = set(), set()
    while driver.poll() is None:
        started |= set(driver.children(recursive=True))
        pids = {process.pid for process in started} | {driver.pid}
        own = (each for each in psutil.net_connections("tcp") if each.pid in pids)
        addresses |= {end.ip for each in own for end in (each.laddr, each.raddr) if end}
        psutil.wait_procs([driver], timeout=0.3)
    assert {address.removeprefix("::ffff:") for address in addresses} <= {"127.0.0.1", "::1"}
    assert len(started) > 5
    _, alive = psutil.wait_procs(started, timeout=5)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    assert [line for line in driver.stderr if not line.startswith("Scoring")] == []
    assert list(home.iterdir()) == []
    in_process = nullsift.Detector(toy_calibration).score(real_photos.iterdir())
    assert by_name(results(tmp_path / "out")) == by_name(in_process)


@pytest.mark.parametrize("victim", ["driver", "raylet"])
def test_a_job_that_is_cut_short_says_how_to_continue(
    victim, real_photos, toy_calibration, tmp_path
):
    command = cli("score", real_photos, "--out", tmp_path, "--calibration", toy_calibration)
    environment = os.environ | {"TOY_SECONDS": "1"}
    # A test run in the background would pass on that it ignores Ctrl-C.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with psutil.Popen(
        command, env=environment, stderr=subprocess.PIPE, text=True, preexec_fn=heed
    ) as driver:
        started = []
        while not any(each.name().startswith("ray::WorkerHost") for each in started):
            assert not psutil.wait_procs([driver], timeout=0.3)[0]
            started = [each for each in driver.children(recursive=True) if each.is_running()]
        if victim == "driver":
            driver.send_signal(signal.SIGINT)
        else:
            next(each for each in started if each.name() == "raylet").kill()
        message = driver.stderr.read()
    psutil.wait_procs(started, timeout=5)
    for each in started:
        with suppress(psutil.NoSuchProcess):
            each.kill()
    assert driver.returncode != 0
    assert "the same command continues" in message
    assert ("Ray's logs are in /" in message) == (victim == "raylet")
    assert "Traceback" not in message


def test_the_wheel_holds_every_source_file_and_scores_with_the_built_in_calibration(tmp_path):
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    copy = shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=ignored)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", copy],
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(*(copy / "dist").iterdir()) as wheel:
        wheel.extractall(site := tmp_path / "site")
        packed = {name for name in wheel.namelist() if ".dist-info" not in name}
    walked = os.walk(copy / "nullsift", followlinks=True)
    assert packed == {
        os.path.relpath(f"{folder}/{name}", copy) for folder, _, names in walked for name in names
    }

    make_samples.main(samples := tmp_path / "samples")
    done = run_cli(
        "score",
        samples,
        "--out",
        "scores",
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site)},
    )
    assert "Reference: built-in" in done.stdout
    rows = results(tmp_path / "scores")
    assert {row["kind"] for row in rows if row["status"] == "scored"} == {"image", "video"}
    assert not by_name(rows, "flagged")["astronaut.png"]
