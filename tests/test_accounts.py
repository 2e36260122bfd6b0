import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from chosen_results import REFERENCES, ordinary, row, write_results

import nullsift
from nullsift.detectors.calibration.discoveries import Tally
from nullsift.detectors.calibration.ecdf import share_at_least


def review(folder, rows, users, **options):
    """The findings, and the table of accounts."""
    scores = write_results(folder / "scores", rows, {"user": users})
    findings = nullsift.review(scores, folder / "out", by="user", **options)
    return findings.accounts, pq.read_table(folder / "out" / "accounts.parquet")


def test_an_account_s_p_value_is_hommel_s_over_its_distinct_files(tmp_path):
    own = [row("a", 0.002), row("again", 0.002, b"a"), row("b", 0.003), row("c", 0.9)]
    rows = [*own, row("alone", 0.04), row("nobody", 0.5), row("blank", 0.5)]
    accounts, table = review(tmp_path, rows, [*"uuu", " u ", "v", None, " "])
    first, second = table.to_pylist()
    assert (first["account"], first["files"], first["flagged"]) == ("u", 3, 2)
    assert first["p_value"] == pytest.approx((1 + 1 / 2 + 1 / 3) * 3 * 0.003 / 2)
    assert (second["account"], second["p_value"]) == ("v", pytest.approx(0.04))
    assert (accounts.passing, accounts.files_without) == (2, 2)


def test_accounts_that_repost_one_picture_do_not_vouch_for_each_other(tmp_path):
    rows = [row(f"repost-{n}", 0.009, b"same") for n in range(30)] + ordinary(24)
    assert review(tmp_path, rows, range(54))[0].passing == 0


@pytest.mark.parametrize("cheats", [0, 8])
def test_the_false_discovery_rate_over_accounts_holds_under_dependence(cheats, tmp_path):
    """Many archives in one review, each with its own references."""
    rng, trials, count = np.random.default_rng(0), 300, 30
    sizes = np.resize([1, 2, 5, 12], count)
    owner = np.repeat(np.arange(count), sizes)
    # From independent files, through one camera's look, to files that all score the same.
    shared = np.resize([0, 0.7, 1], count)[owner]
    p_values = []
    for _ in range(trials):
        scores = shared * rng.normal(size=count)[owner] + 4 * (owner < cheats)
        scores += np.sqrt(1 - shared**2) * rng.normal(size=len(owner))
        p_values.extend(share_at_least(np.sort(rng.normal(size=REFERENCES)), scores))
    users = (count * np.arange(trials)[:, None] + owner).ravel()
    rows = [row(n, p) for n, p in enumerate(p_values)]
    _, table = review(tmp_path, rows, users, limit=1)
    found = table["p_value"].to_numpy()[np.argsort(table["account"].cast(pa.int64()))]
    found = found.reshape(trials, count)
    assert np.mean(found[:, cheats:] <= 0.05) < 0.05
    passes = np.array([Tally.of(each, count).q_values(each) <= 0.1 for each in found])
    assert np.mean(passes[:, cheats:].sum(axis=1) / np.maximum(1, passes.sum(axis=1))) <= 0.1
    assert passes[:, :cheats].sum() >= 0.9 * cheats * trials
