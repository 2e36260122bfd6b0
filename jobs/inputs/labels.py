"""Which files are real and which generated: from a `label` column, or from folder names."""

from collections.abc import Iterator, Sequence
from unicodedata import normalize

import pyarrow as pa

from nullsift.actors.decoder import SOURCE_HASH
from nullsift.actors.rows import CARRIED, LISTED, carried_values, require_columns
from nullsift.detectors.errors import UsageError
from nullsift.jobs.inputs.listing import covering_carried, list_input
from nullsift.jobs.store.output import made_by
from nullsift.jobs.store.storage import Location

IS_FAKE = {
    **dict.fromkeys(["real", "authentic", "human", "0_real", "0", "0.0"], False),
    **dict.fromkeys(["fake", "generated", "ai", "synthetic", "1_fake", "1", "1.0"], True),
}
CLASS_FOLDERS = ("real", "fake", "0_real", "1_fake")


def labels_of(listed: pa.Table, root: Location) -> list[tuple[str | None, str]]:
    """Each row's label as written, if it has one, and the name of its source."""
    found = []
    columns = (carried_values(listed, name) for name in ("label", "source"))
    for path, label, source in zip(listed["path"].to_pylist(), *columns, strict=True):
        folders = path.removeprefix(str(root.parent)).split("/")[1:-1]
        classes = [index for index, name in enumerate(folders) if name.casefold() in CLASS_FOLDERS]
        if label is None and classes:
            label, source = folders[classes[-1]], source or "/".join(folders[classes[-1] + 1 :][:1])
        text = None if label is None else normalize("NFKC", str(label)).strip(" .").casefold()
        found.append((text, str(source or root.name.rpartition(".")[0] or root.name)))
    return found


def without_fakes(listed: pa.Table, root: Location) -> pa.Table:
    keep = [not IS_FAKE.get(label or "") for label, _ in labels_of(listed, root)]
    return listed.filter(pa.array(keep, pa.bool_()))


def list_labelled(
    root: Location, skip: Location, real_if_unlabelled: bool = False, keep: Sequence[str] = ()
) -> Iterator[pa.Table]:
    """The rows carry `fake`, `source`, a pair's origin, and the columns to `keep`."""
    is_pairs = made_by(root) == "pairs"
    for listed in list_input(root, skip):
        require_columns(keep, listed)
        real_if_unlabelled = real_if_unlabelled and not any(
            label for label, _ in labels_of(listed, root)
        )
        if not real_if_unlabelled and CARRIED not in listed.column_names:
            # Beside the class folders lie notes and manifests, and in pairs their index.
            inner = (path.removeprefix(f"{root}/") for path in listed["path"].to_pylist())
            listed = listed.filter(
                pa.array(["/" in path and path[0] != "_" for path in inner], pa.bool_())
            )
        paths, labels = listed["path"].to_pylist(), labels_of(listed, root)
        classes = ["real" if real_if_unlabelled else label for label, _ in labels]
        # A pair's two files are named after the photo that they came from.
        origins = [
            path.rpartition("/")[2].removesuffix(".png") if is_pairs else None for path in paths
        ]
        carried = {name: listed[CARRIED].combine_chunks().field(name) for name in keep} | {
            "fake": pa.array(map(_is_fake, paths, classes), pa.bool_()),
            "source": pa.array([source for _, source in labels], pa.string()),
            SOURCE_HASH: pa.array(origins, pa.string()),
        }
        struct = pa.StructArray.from_arrays(list(carried.values()), list(carried))
        yield covering_carried(listed.select(LISTED.names).append_column(CARRIED, struct))


def _is_fake(path: str, label: str | None) -> bool:
    if label not in IS_FAKE:
        raise UsageError(
            f"{path} has {f'the label {label!r}' if label else 'no label'}: put the files in real/ "
            "and fake/ folders, or give a manifest whose `label` column says real or fake"
        )
    return IS_FAKE[label]
