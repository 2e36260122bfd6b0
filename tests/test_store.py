"""Settings, and the claim on an output."""

import json

import pytest

from nullsift import NullsiftError, UsageError
from nullsift.jobs.settings import CALIBRATION_PRESETS, load_settings
from nullsift.jobs.store import lease, output
from nullsift.jobs.store.locations import locate


def test_unknown_settings_are_refused(tmp_path):
    (tmp_path / "settings.toml").write_text('statistic = ["rigid"]')
    with pytest.raises(UsageError, match="statistic: unknown key"):
        load_settings(CALIBRATION_PRESETS, None, tmp_path / "settings.toml")


def test_an_output_has_one_writer_and_one_set_of_settings(place):
    out = locate(place)
    with output.claim(out, "pairs", {"unused": 0.5}), pytest.raises(UsageError, match="in use"):
        lease.leased(out).__enter__()
    with pytest.raises(UsageError, match=r"unused was 0\.5, now 0\.1"):
        output.claim(out, "pairs", {"unused": 0.1}).__enter__()


def test_a_lease_of_another_host_is_free_once_it_stands_still(place, monkeypatch):
    monkeypatch.setattr(lease, "GRACE_SECONDS", 0)
    foreign = json.dumps({"holder": {"host": "elsewhere", "pid": 1}, "renews_in": 0.1}).encode()
    (locate(place) / lease.LEASE_FILE).write(foreign)
    with lease.leased(locate(place)) as ours:
        ours.check()
        (locate(place) / lease.LEASE_FILE).write(foreign)
        with pytest.raises(NullsiftError, match="taken over"):
            ours.check()
