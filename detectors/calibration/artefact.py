"""A calibration: everything that scoring needs, as one small versioned folder."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from nullsift.detectors import statistics as table
from nullsift.detectors.artefacts import Arrays, ReadFile, pack, prefixed, under, unpack, verify
from nullsift.detectors.calibration.adaptation import Adaptation, Fold
from nullsift.detectors.calibration.canary import Canary, RawCanary, spread
from nullsift.detectors.calibration.ecdf import Ecdf
from nullsift.detectors.calibration.independence import Selection
from nullsift.detectors.calibration.reference import Reference, Vote
from nullsift.detectors.calibration.whitening import Whitening
from nullsift.detectors.errors import UsageError
from nullsift.detectors.identity import fingerprint_bytes
from nullsift.detectors.media.types import FRAMING, Kind
from nullsift.detectors.models import Model
from nullsift.detectors.statistics.adapted import AdaptedHead
from nullsift.detectors.statistics.base import Statistic
from nullsift.detectors.statistics.probe import Probe


@dataclass(frozen=True)
class Calibration:
    # Those that some reference kept.
    statistics: tuple[Statistic, ...]
    models: tuple[Model, ...]
    # By population: "image", "video" or "video-1s".
    references: Mapping[str, Reference]
    whitenings: Mapping[str, Whitening]
    # By "KIND/RAW_COLUMN", what the references' workers measured on the canary's samples.
    # Format 1 has instead, by raw column, a few `values` and a `tolerance`.
    canaries: Mapping[str, Any]
    segment_by: str
    # What the maker was told: files left out, and warnings.
    notes: tuple[str, ...] = ()
    # How pictures were found inside frames. Uploads must go through the same as the references.
    framing: int = FRAMING
    # The fingerprint of `real_files.parquet`, which scoring never reads. Format 1 had none.
    real_files: str | None = None
    adaptation: Adaptation | None = None
    # The files as read, so that the id stays the same whatever a later release would write.
    stored: Mapping[str, bytes] | None = field(default=None, repr=False)

    @property
    def origin(self) -> str:
        """Its id before any adapting, which says whose references it has."""
        return self.adaptation.origin if self.adaptation else self.id

    @property
    def folds(self) -> Mapping[int, Fold]:
        """The folds of images that rank with an adapted head."""
        return self.adaptation.folds if self.adaptation else {}

    @property
    def segment_sizes(self) -> dict[str, int]:
        """The number of references, by the names in the results' `segment` column."""
        return {
            f"{population}/{segment}": len(scores)
            for population, reference in self.references.items()
            for segment, scores in reference.partition.groups.items()
        }

    @property
    def lenders(self) -> dict[str, str]:
        """For leftovers that are too few alone, the segment whose references they borrow."""
        partitions = {name: each.partition for name, each in self.references.items()}
        return {
            f"{population}/{each.leftovers}": f"{population}/{each.lender}"
            for population, each in partitions.items()
            if each.lender
        }

    def live_canaries(self) -> list[Canary | RawCanary]:
        """One for each kind and measured statistic that shapes a score."""
        statistics = {each.name: each for each in self.statistics if each.passes}
        # Of a kind's populations the last wins, whose clips are as short as the canary's.
        voters: dict[tuple[str, Kind], Reference] = {
            (name, "image" if population == "image" else "video"): reference
            for population, reference in self.references.items()
            for name in reference.votes
            if name in statistics
        }
        return [
            *(self._canary(statistics[name], kind, each) for (name, kind), each in voters.items()),
            *(self._canary(fold.head, "image", fold.reference) for fold in self.folds.values()),
        ]

    def _canary(self, statistic: Statistic, kind: Kind, reference: Reference) -> Canary | RawCanary:
        name, column = statistic.name, statistic.raw_column
        if column in self.canaries:
            return RawCanary(statistic, kind, **self.canaries[column])
        if f"{kind}/{column}" not in self.canaries:
            raise UsageError(
                f"the calibration has no record of how {name} measures {kind}s. Its passes or its "
                "code have changed since, so its p-values would not hold: calibrate again."
            )
        deviation = spread(reference.values[name], reference.votes[name].tail)
        expected = self.canaries[f"{kind}/{column}"]
        return Canary(statistic, kind, expected, deviation, self.whitenings.get(name))

    @cached_property
    def id(self) -> str:
        return fingerprint_bytes(self.files["calibration.json"])

    @cached_property
    def files(self) -> dict[str, bytes]:
        models = {
            f"models/{m.id}/{name}": data for m in self.models for name, data in m.files.items()
        }
        return {**models, **(self.stored or self._pack())}

    def _pack(self) -> dict[str, bytes]:
        arrays = prefixed("canary", self.canaries)
        for name, whitening in self.whitenings.items():
            arrays |= prefixed(f"whitening/{name}", vars(whitening))
        for population, reference in self.references.items():
            arrays |= prefixed(population, _reference_arrays(reference))
        for number, fold in self.folds.items():
            head = {"slopes": fold.head.slopes, "intercepts": fold.head.intercepts}
            arrays |= prefixed(f"fold/{number}", head | _reference_arrays(fold.reference))
        description = {
            "statistics": {
                each.name: {"name": each.backbone.name, "revision": each.backbone.revision}
                for each in self.statistics
                if not isinstance(each, Probe)
            },
            "models": [model.id for model in self.models],
            "segment_by": self.segment_by,
            "framing": self.framing,
            "real_files": self.real_files,
            "references": {name: _describe(each) for name, each in self.references.items()},
            "whitenings": list(self.whitenings),
            "notes": self.notes,
            "adaptation": self.adaptation and _describe_adaptation(self.adaptation),
        }
        return pack("calibration", description, arrays)

    @classmethod
    def read(cls, read: ReadFile) -> Self:
        header, arrays, stored = unpack("calibration", read)

        def read_model(model_id: str) -> Model:
            folder = f"models/{model_id}"
            model = Model.read(lambda name: read(f"{folder}/{name}"))
            verify(folder, model.files["model.json"], model_id, "calibration")
            return model

        models = tuple(map(read_model, header["models"]))
        references = {
            name: _reference(each, under(name, arrays))
            for name, each in header["references"].items()
        }
        kept = {name for reference in references.values() for name in reference.votes}
        named = [
            table.rebuild(name, pins["name"], pins["revision"])
            for name, pins in header["statistics"].items()
        ]
        statistics = (*(each for each in table.learned(models) if each.name in kept), *named)
        adaptation = header.get("adaptation")
        return cls(
            statistics,
            models,
            references,
            {
                name: Whitening(**under(f"whitening/{name}", arrays))
                for name in header["whitenings"]
            },
            header["canaries"] if header["format"] == 1 else under("canary", arrays),
            header["segment_by"],
            tuple(header["notes"]),
            header.get("framing", 0),
            header.get("real_files"),
            adaptation and _adaptation(adaptation, statistics, arrays),
            stored,
        )


def _describe(reference: Reference) -> dict[str, Any]:
    return {
        "rule": reference.rule,
        "selection": asdict(reference.selection),
        "votes": {name: asdict(vote) for name, vote in reference.votes.items()},
        "segments": {name: len(scores) for name, scores in reference.scores.items()},
    }


def _describe_adaptation(adaptation: Adaptation) -> dict[str, Any]:
    folds = {
        number: {"features": fold.head.source.name, **_describe(fold.reference)}
        for number, fold in adaptation.folds.items()
    }
    return {"origin": adaptation.origin, "verdicts": adaptation.verdicts, "folds": folds}


def _adaptation(
    description: dict[str, Any], statistics: Sequence[Statistic], arrays: Arrays
) -> Adaptation:
    by_name, folds = {each.name: each for each in statistics}, {}
    for number, fold in description["folds"].items():
        own = under(f"fold/{number}", arrays)
        head = AdaptedHead(by_name[fold["features"]], own["slopes"], own["intercepts"])
        folds[int(number)] = Fold(head, _reference(fold, own))
    return Adaptation(description["origin"], folds, description["verdicts"])


def _reference_arrays(reference: Reference) -> dict[str, np.ndarray]:
    arrays = prefixed("scores", reference.scores) | prefixed("values", reference.values)
    for name, ecdf in reference.ecdfs.items():
        arrays |= prefixed(f"ecdf/{name}", vars(ecdf))
    return arrays


def _reference(description: dict[str, Any], arrays: Arrays) -> Reference:
    votes = {name: Vote(**vote) for name, vote in description["votes"].items()}
    return Reference(
        description["rule"],
        Selection(**description["selection"]),
        votes,
        {name: Ecdf(**under(f"ecdf/{name}", arrays)) for name in votes},
        {name: arrays[f"scores/{name}"] for name in description["segments"]},
        under("values", arrays),
    )
