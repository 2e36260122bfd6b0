"""A folder of parts that make one manifest, as Spark, Athena and their like export a table."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from urllib.parse import unquote

import pyarrow as pa

from nullsift.detectors.errors import UsageError
from nullsift.jobs.inputs.manifests import ManifestShard, format_of
from nullsift.jobs.inputs.pieces import OWN_COLUMNS, ParquetPiece, Piece
from nullsift.jobs.inputs.tables import Input
from nullsift.jobs.inputs.text import TextPiece
from nullsift.jobs.store.storage import Entry, Location

# Marks, checksums and notes that lie beside the parts.
BESIDE_PARTS = re.compile(r"(^|/)[_.]|\.(md|metadata)$|_\$folder\$$|manifest$")
# Captions and annotations have these endings too, so they count only with Spark's `part-`.
ALSO_SIDECARS = (".json", ".txt")
UNREADABLE_FOLDERS = {
    "_temporary/": "is still being written, or its export failed: it has a _temporary folder",
    "_delta_log/": "is a Delta table, whose files include deleted rows: export it as Parquet",
}
SAMPLED_PARTS = 16
MAX_OTHERS_BEFORE_PARTS = 20_000
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def plan_manifest(shards: Sequence[ManifestShard]) -> Input:
    """Some parts from first to last set the columns, since tables gain some over time."""
    sampled = [*shards[: -1 : 1 + len(shards) // SAMPLED_PARTS], shards[-1]]
    try:
        schemas = [shard.columns() for shard in sampled]
        columns = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise UsageError(f"{shards[0]} and the other parts have unlike columns: {error}") from error
    carried = pa.struct([(each.name, each.type) for each in columns]) if columns else None
    return Input(carried, [replace(shard, carried=carried) for shard in shards])


def plan_export(folder: Location, entries: Iterable[Entry]) -> Input | None:
    """None as soon as the folder turns out to hold anything but parts."""
    shards: list[ManifestShard] = []
    others = []
    unnamed_are_parquet = False
    for entry in entries:
        file = entry.location
        name, form = file.text.removeprefix(f"{folder.text}/"), _part_format(file)
        is_unnamed = "." not in file.name  # As Athena and Trino name their parts.
        # Hadoop leaves empty parts of text. An empty part of any other kind was cut off.
        is_text = form is not None and issubclass(form, TextPiece)
        if BESIDE_PARTS.search(name) or ((is_text or is_unnamed) and entry.size == 0):
            others.append(name)
            if len(others) > MAX_OTHERS_BEFORE_PARTS and not shards:
                return None
            continue
        if is_unnamed and entry.size and (unnamed_are_parquet or file.read(0, 4) == b"PAR1"):
            unnamed_are_parquet, form = True, ParquetPiece
        if form is None:
            return None
        shards.append(ManifestShard(form(file), folder.parent, partition=_hive(name)))
    if not shards:
        return None
    for marker, cause in UNREADABLE_FOLDERS.items():
        if any(f"/{marker}" in f"/{name}" for name in others):
            raise UsageError(f"{folder} {cause}")
    return plan_manifest(sorted(shards, key=str))


def _part_format(file: Location) -> type[Piece] | None:
    is_sidecar = file.name.lower().endswith(ALSO_SIDECARS) and not file.name.startswith("part-")
    return None if is_sidecar else format_of(file)


def _hive(name: str) -> dict[str, str | None]:
    """The columns in a name such as `day=2027-01-04/part-0.parquet`."""
    pairs = (map(unquote, part.split("=", 1)) for part in name.split("/")[:-1] if "=" in part)
    return {
        key.casefold() if key.casefold() in OWN_COLUMNS else key: None
        if value == HIVE_NULL
        else value
        for key, value in pairs
    }
