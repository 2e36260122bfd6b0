"""The readable training files: their classes, their weights, and which are held out to validate."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from nullsift.actors.decoder import SOURCE_HASH
from nullsift.actors.outcomes import cause_of
from nullsift.actors.reducer import file_keys
from nullsift.actors.rows import CARRIED, carried_values
from nullsift.detectors.errors import NullsiftError, UsageError
from nullsift.detectors.identity import content_keys
from nullsift.detectors.media.types import Kind
from nullsift.jobs.store.parts import read_parts
from nullsift.jobs.store.storage import Location
from nullsift.jobs.wording import counted

MIN_PER_CLASS = 20
VALIDATION_SHARE = 0.1
MIN_VALIDATION = 4


def require_both_classes(real: int, fake: int, noun: str) -> None:
    if min(real, fake) < MIN_PER_CLASS:
        raise UsageError(
            f"training needs at least {MIN_PER_CLASS} real and {MIN_PER_CLASS} generated {noun}, "
            f"and there are {real} and {fake}. `nullsift pairs` makes generated ones from real "
            "photos."
        )


@dataclass(frozen=True)
class Examples:
    store: Location
    # One row for each augmented copy of a file.
    rows: pd.DataFrame
    kinds: list[Kind]
    notes: list[str]

    @classmethod
    def read(cls, store: Location) -> Self:
        columns = ["row_id", "path", "variant", "sha256", "kind", "status", "reason", CARRIED]
        everything = pd.concat(map(_frame, read_parts(store, columns)), ignore_index=True)
        files = everything[everything["variant"] == 1]
        causes = Counter(map(cause_of, files["reason"].dropna()))
        notes = [f"Left out {counted(count, 'file')}: {cause}." for cause, count in causes.items()]

        rows = everything[everything["status"] == "scored"].drop_duplicates("row_id")
        kinds: list[Kind] = []
        refusal = UsageError(" ".join(["none of the files can be used.", *notes]))
        for kind in ("video", "image"):
            own = rows[rows["kind"] == kind].drop_duplicates(["key", "fake"])
            try:
                require_both_classes(int((~own["fake"]).sum()), int(own["fake"].sum()), f"{kind}s")
                kinds.append(kind)
            except UsageError as error:
                if len(own):
                    refusal = error
                    notes.append(f"No statistic for {kind}s: {error}")
        if not kinds:
            raise refusal
        split = pd.concat(_with_split(rows[rows["kind"] == kind]) for kind in kinds)
        return cls(store, split, kinds, notes)

    def of_kind(self, kind: Kind) -> pd.DataFrame:
        return self.rows[self.rows["kind"] == kind].set_index("row_id")

    @property
    def trained_on(self) -> np.ndarray:
        return np.concatenate([self.rows["key"], self.rows["own_key"]])

    def describe(self) -> dict[str, Any]:
        counts = self.rows[self.rows["variant"] == 1].groupby(["kind", "fake", "source"]).size()
        data = [
            [kind, "generated" if fake else "real", source, int(n)]
            for (kind, fake, source), n in counts.items()
        ]
        return {"data": data, "notes": self.notes}


def validation_results(rows: pd.DataFrame, scores: pd.Series) -> dict[str, Any]:
    """`scores` are those of the validation rows, by row id."""
    from sklearn.metrics import roc_auc_score  # Slow to import.

    if not np.isfinite(scores).all():
        raise NullsiftError("the model's scores are not finite, so it was not saved")
    is_fake = rows.loc[scores.index, "fake"]
    median = float(scores[is_fake].median())
    files = rows[rows["variant"] == 1]
    return {
        "real": int((~files["fake"]).sum()),
        "fake": int(files["fake"].sum()),
        "auc": float(roc_auc_score(is_fake, scores)),
        "fake_median": median,
        "real_above_fake_median": float((scores[~is_fake] > median).mean()),
    }


def _frame(part: pa.Table) -> pd.DataFrame:
    frame = part.drop_columns(CARRIED).to_pandas()
    origins, own_keys = carried_values(part, SOURCE_HASH), file_keys(part)
    origin_keys = content_keys(origin or "0" for origin in origins)
    return frame.assign(
        fake=carried_values(part, "fake"),
        source=carried_values(part, "source"),
        own_key=own_keys,
        # Both halves of a pair have their photo's key, which keeps them on one side of the split.
        key=np.where([origin is not None for origin in origins], origin_keys, own_keys),
    )


def _with_split(rows: pd.DataFrame) -> pd.DataFrame:
    """Hold out some of each class, and weigh the rest so that both classes count alike."""
    held_out = []
    for _, keys in rows.groupby("fake")["key"]:
        # By the low bits, since `pairs` chooses its photos by the high ones.
        shuffled = sorted(set(keys), key=lambda key: key % 2**30)
        held_out += shuffled[: max(MIN_VALIDATION, round(VALIDATION_SHARE * len(shuffled)))]
    validates = rows["key"].isin(held_out)
    files = (~validates).sum() / rows["variant"].max()
    in_class = (~validates).groupby(rows["fake"]).transform("sum")
    return rows.assign(validates=validates, weight=np.where(validates, 0, files / 2 / in_class))
