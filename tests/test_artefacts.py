"""What loading a calibration or weights verifies, and what it refuses to run."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from measured import calibration_of, real_frame

from nullsift import UsageError
from nullsift.detectors import hub, statistics
from nullsift.detectors.calibration import real_files
from nullsift.detectors.calibration.artefact import Calibration
from nullsift.detectors.identity import fingerprint_bytes
from nullsift.detectors.models import Model

FRAME = real_frame(np.arange(300.0))


def test_a_calibration_reads_back_with_its_real_files():
    kept = real_files.to_parquet(FRAME)
    written = replace(calibration_of(FRAME), real_files=fingerprint_bytes(kept), framing=7)
    read = Calibration.read(written.files.__getitem__)
    assert (read.id, read.framing, read.segment_sizes) == (written.id, 7, {"image/all": 150})
    assert real_files.read_real_files(read, lambda _: kept).to_dict() == FRAME.to_dict()
    with pytest.raises(UsageError, match="belongs to another calibration"):
        real_files.read_real_files(read, lambda _: real_files.to_parquet(FRAME[1:]))


def test_one_model_cannot_stand_in_for_another():
    first, second = (Model((), np.array([number]), {}) for number in range(2))
    files = replace(calibration_of(FRAME), models=(first, second)).files
    assert len(Calibration.read(files.__getitem__).models) == 2
    files |= {f"models/{first.id}/{name}": data for name, data in second.files.items()}
    with pytest.raises(UsageError, match=f"models/{first.id} is damaged"):
        Calibration.read(files.__getitem__)


def test_a_calibration_imports_only_modules_that_the_caller_allows(tmp_path, monkeypatch):
    source = f"open({str(tmp_path / 'ran')!r}, 'w').close()\nfrom measured import FirstFeature\n"
    (tmp_path / "unvetted.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    files = calibration_of(FRAME).files
    header = json.loads(files["calibration.json"])
    header["statistics"]["unvetted.FirstFeature"] = {"name": "none", "revision": None}
    files["calibration.json"] = json.dumps(header).encode()

    monkeypatch.setenv(statistics.ALLOWED_MODULES, "unvet,,other")
    with pytest.raises(UsageError, match="--allow-module unvetted"):
        Calibration.read(files.__getitem__)
    assert not (tmp_path / "ran").exists()
    monkeypatch.setenv(statistics.ALLOWED_MODULES, "other, unvetted")
    assert len(Calibration.read(files.__getitem__).statistics) == 2
    monkeypatch.delenv(statistics.ALLOWED_MODULES)
    assert len(Calibration.read(files.__getitem__).statistics) == 2  # Now it is imported.
    del sys.modules["unvetted"]


@pytest.mark.parametrize(
    ("name", "column", "tail"),
    [
        ("column:vendor", "vendor", "high"),
        ("column:vendor:Low", "vendor", "low"),
        ("column:acme:score:both", "acme:score", "both"),
        ("column:acme:score", "acme:score", "high"),
        ("column:low", "low", "high"),
    ],
)
def test_a_column_is_suspicious_when_high_unless_said(name, column, tail):
    statistic = statistics.build(name, "unused")
    assert (statistic.column, statistic.tail) == (column, tail)


def test_half_downloaded_weights_are_refused(tmp_path, monkeypatch):
    shards = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
    index = {"weight_map": dict(zip("ab", shards, strict=True))}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    weights = safetensors.numpy.save({"a": np.zeros(100)})
    (tmp_path / shards[0]).write_bytes(weights)
    with pytest.raises(UsageError, match=f"{shards[1]} is missing"):
        hub.weights_folder(str(tmp_path))
    (tmp_path / shards[1]).write_bytes(weights[:-1])
    with pytest.raises(UsageError, match=f"{shards[1]} is cut off"):
        hub.weights_folder(str(tmp_path))

    def download(name, local_files_only, **_):
        if not local_files_only:
            (tmp_path / shards[1]).write_bytes(weights)
        return tmp_path

    (tmp_path / shards[1]).unlink()
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert (hub.weights_folder("some/model") / shards[1]).read_bytes() == weights
