"""Which files are real and which generated: from a `label` column, or from folder names."""

import logging
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple
from unicodedata import normalize

import pyarrow as pa

from nullsift.actors.decoder import SOURCE_HASH
from nullsift.actors.listed import CARRIED, LISTED
from nullsift.actors.rows import carried_names, carried_values, require_columns
from nullsift.detectors.errors import UsageError
from nullsift.jobs.inputs.listing import covering_carried, list_input
from nullsift.jobs.inputs.planning import plan
from nullsift.jobs.store.output import made_by
from nullsift.jobs.store.storage import Location

Label = Literal["real", "fake", "unsure"]

# As `_plain` writes them. A boolean or a number answers "is it generated?".
SPELLINGS: dict[Label, str] = {
    "real": "real, reals, authentic, genuine, human, human made, natural, nature, camera, "
    "bonafide, bona fide, not ai, non ai, not fake, not generated, not ai generated, "
    "0 real, 0, false, no, n",
    "fake": "fake, fakes, generated, ai, ai generated, aigenerated, ai gen, ai made, aigc, genai, "
    "gen ai, machine generated, synthetic, artificial, deepfake, deepfakes, deep fake, "
    "1 fake, 1, true, yes, y",
    "unsure": ", unsure, not sure, uncertain, unclear, unknown, undecided, maybe, skip, skipped, "
    "unlabelled, unlabeled, ?, -, n/a, #n/a, na, nan, none, null, \\n",
}
LABELS = {word: label for label, words in SPELLINGS.items() for word in words.split(", ")}
# Folders have many other reasons to be called `human` or `1`. The second kind counts only outside
# the first, in which it names a source.
CLASS_FOLDERS = (
    ("real", "fake", "0 real", "1 fake"),
    ("reals", "fakes", "ai generated", "deepfake", "deepfakes", "unsure"),
)


class Labelled(NamedTuple):
    # None where the input says nothing of the file; a blank cell is "unsure".
    label: Label | None
    source: str


def read_label(value: object, path: str) -> Label:
    label = LABELS.get(_plain("" if value is None else str(value)))
    if label is None:
        raise UsageError(
            f"{path} has the label {value!r}, which is not real, fake or unsure. A generator's or "
            "a collection's name belongs in a `source` column."
        )
    return label


def labels_of(listed: pa.Table, root: Location) -> list[Labelled]:
    found = []
    has_column = "label" in carried_names(listed)
    above, whole = str(root.parent), root.name.rpartition(".")[0] or root.name
    columns = (carried_values(listed, name) for name in ("label", "source"))
    for path, cell, source in zip(listed["path"].to_pylist(), *columns, strict=True):
        label, below = (
            (read_label(cell, path), None)
            if has_column
            else _from_folders(path.removeprefix(above).rpartition("/")[0])
        )
        found.append(Labelled(label, str(source or below or whole)))
    return found


def without_fakes(listed: pa.Table, root: Location) -> pa.Table:
    """The rows that are labelled real, or of which the input says nothing."""
    keep = [label in ("real", None) for label, _ in labels_of(listed, root)]
    return listed.filter(pa.array(keep, pa.bool_()))


def read_verdicts(location: Location) -> dict[str, bool]:
    """Whether each file is generated, by the path that results give it.

    A file with no clear verdict is absent, and so is one that was called both real and fake.
    """
    manifest = plan(location)
    if "label" not in (manifest.carried.names if manifest.carried else ()):
        raise UsageError(f"{location} is not a manifest of verdicts, with `path` and `label`")
    verdicts: dict[str, bool] = {}
    disputed = set()
    for listed in manifest.tables():
        labels = labels_of(listed, location)
        for path, (label, _) in zip(listed["path"].to_pylist(), labels, strict=True):
            is_fake = label == "fake"
            if path and label != "unsure" and verdicts.setdefault(path, is_fake) != is_fake:
                disputed.add(path)
    if disputed:
        others = f" and {len(disputed) - 1:,} more" if len(disputed) > 1 else ""
        logging.getLogger(__name__).warning(
            f"Taken as unsure, because {location} says both real and fake: {min(disputed)}{others}"
        )
    return {path: is_fake for path, is_fake in verdicts.items() if path not in disputed}


def list_labelled(
    root: Location, skip: Location, real_if_unlabelled: bool = False, keep: Sequence[str] = ()
) -> Iterator[pa.Table]:
    """The real and the fake rows. They carry `fake`, `source`, a pair's origin, and `keep`."""
    is_pairs = made_by(root) == "pairs"
    taken_as_real = None
    for listed in list_input(root, skip):
        require_columns(keep, listed)
        paths, labels = listed["path"].to_pylist(), labels_of(listed, root)
        if real_if_unlabelled and not any(label for label, _ in labels):
            taken_as_real = paths[0]
            labels = [Labelled("real", source) for _, source in labels]
        elif taken_as_real:
            raise _no_label(taken_as_real)
        else:
            real_if_unlabelled = False
        for path, (label, _) in zip(paths, labels, strict=True):
            if label is None and (CARRIED in listed.column_names or not _is_note(path, root)):
                raise _no_label(path)
        # A pair's two files are named after the photo that they came from.
        origins = [
            path.rpartition("/")[2].removesuffix(".png") if is_pairs else None for path in paths
        ]
        carried = {name: listed[CARRIED].combine_chunks().field(name) for name in keep} | {
            "fake": pa.array([label == "fake" for label, _ in labels], pa.bool_()),
            "source": pa.array([source for _, source in labels], pa.string()),
            SOURCE_HASH: pa.array(origins, pa.string()),
        }
        struct = pa.StructArray.from_arrays(list(carried.values()), list(carried))
        table = listed.select(LISTED.names).append_column(CARRIED, struct)
        yield covering_carried(table.filter([label in ("real", "fake") for label, _ in labels]))


@lru_cache(maxsize=4096)
def _plain(text: str) -> str:
    """Without case, quotes or a full stop, with one space between words, and 1.0 as 1."""
    text = normalize("NFKC", text).casefold().strip(" \t'\".")
    text = re.sub(r"(?<=\w)[\s_\u2010-\u2015-]+(?=\w)", " ", text)
    return re.sub(r"^([01])[.,]0+$", r"\1", text)


@lru_cache(maxsize=4096)
def _from_folders(folder: str) -> tuple[Label | None, str | None]:
    """The label of the innermost class folder, and the name of the folder below that one."""
    names = folder.split("/")
    for classes in CLASS_FOLDERS:
        for depth in reversed(range(len(names))):
            if (word := _plain(names[depth])) in classes:
                return LABELS[word], "".join(names[depth + 1 :][:1])
    return None, None


def _is_note(path: str, root: Location) -> bool:
    """Beside the class folders lie notes and manifests, and in pairs their index."""
    inner = path.removeprefix(f"{root}/")
    return inner != path and ("/" not in inner or inner.startswith(("_", ".")))


def _no_label(path: str) -> UsageError:
    return UsageError(
        f"{path} has no label: put the files in real/ and fake/ folders, or give a manifest whose "
        "`label` column says real or fake"
    )
