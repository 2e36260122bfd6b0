import os
import shutil
import subprocess

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import results, write_pictures
from scipy import stats

import nullsift
from nullsift import UsageError
from nullsift.jobs.commands import review as review_job
from nullsift.jobs.store.locations import locate
from nullsift.jobs.store.output import read_run, write_run

MARKUP = "<img src=nowhere onerror=document.title=1>"


@pytest.fixture(scope="module")
def scores(toy_calibration, tmp_path_factory):
    folder = tmp_path_factory.mktemp("review")
    write_pictures(folder, range(1000, 1030))
    write_pictures(folder, range(2000, 2020), lambda p: p.point(lambda level: 250 * (level > 128)))
    (folder / "2000.png").rename(folder / f"{MARKUP}.png")
    names = [*sorted(file.name for file in folder.iterdir()), "gone.png"]
    (folder / "list.csv").write_text(
        "\n".join(["path,note", *(f"{name},{MARKUP}" for name in names)])
    )
    nullsift.score(folder / "list.csv", folder / "scores", calibration=toy_calibration)
    return folder / "scores"


@pytest.mark.parametrize("sort_bytes", [2**30, 2000])
def test_the_queue_holds_the_passing_rows_in_order(sort_bytes, scores, tmp_path, monkeypatch):
    monkeypatch.setattr(review_job, "SORT_BYTES", sort_bytes)
    findings = nullsift.review(scores, tmp_path, fdr=0.05)
    rows = [row for row in results(scores) if row["status"] == "scored"]
    q_values = stats.false_discovery_control([row["p_value"] for row in rows])
    passing = [
        row | {"q_value": pytest.approx(q)}
        for row, q in zip(rows, q_values, strict=True)
        if q <= 0.05
    ]
    queue = pq.read_table(tmp_path / "queue.parquet").to_pylist()
    assert queue == sorted(passing, key=lambda row: (row["p_value"], -row["score"]))
    assert findings.queued == len(queue) >= 20
    assert findings.generated_share[1] < 0.4 < findings.generated_share[2]


def test_a_reference_that_is_too_small_says_what_it_needs(scores, tmp_path):
    findings = nullsift.review(scores, tmp_path, fdr=0.001)
    assert pq.read_table(tmp_path / "queue.parquet").num_rows == 0
    at_the_top = np.sum([row["p_value"] == 1 / 111 for row in results(scores)])
    assert findings.references_needed == pytest.approx(50 / (0.001 * at_the_top), abs=1)


def test_no_rate_is_claimed_for_the_built_in_reference_or_unfinished_results(scores, tmp_path):
    copy = locate(shutil.copytree(scores, tmp_path / "scores"))
    write_run(copy, calibration=read_run(copy)["calibration"] | {"built_in": True})
    findings = nullsift.review(copy.text, tmp_path / "out")
    assert (findings.false_flags, findings.generated_share) == (None, None)
    assert "no error rate is claimed" in next(findings.statements())
    write_run(copy, finished=False)
    with pytest.raises(UsageError, match="has not finished"):
        nullsift.review(copy.text, tmp_path / "out")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_shows_markup_as_text_and_requests_nothing(scores, tmp_path):
    nullsift.review(scores, tmp_path / "out")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--enable-logging=stderr",
        "--dump-dom",
    ]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    page = (tmp_path / "out" / "index.html").as_uri()
    shown = subprocess.run(
        ["chromium", *flags, page], capture_output=True, text=True, timeout=120, check=True
    )
    assert (
        shown.stdout.count("<article>")
        == shown.stdout.count("<img")
        == shown.stdout.count('src="data:')
        == 24
    )
    assert "note: &lt;img src=nowhere" in shown.stdout
    assert "<b>&lt;img src=nowhere" in shown.stdout
    # The page's policy forbids every request, and Chromium logs each attempt.
    assert "default-src 'none'" in shown.stdout
    assert "Content Security Policy" not in shown.stderr
