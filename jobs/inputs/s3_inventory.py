"""S3 Inventory as Amazon delivers it: a `manifest.json` that names CSV, Parquet or ORC files."""

import json
import re
from dataclasses import dataclass
from urllib.parse import unquote_plus

import pyarrow as pa

from nullsift.detectors.errors import UsageError
from nullsift.jobs.inputs.exports import plan_manifest
from nullsift.jobs.inputs.manifests import ManifestShard
from nullsift.jobs.inputs.pieces import OrcPiece, ParquetPiece, Piece
from nullsift.jobs.inputs.tables import Input
from nullsift.jobs.inputs.text import CsvPiece
from nullsift.jobs.store.locations import locate
from nullsift.jobs.store.storage import Location

INDEX = "manifest.json"
# Amazon writes it last, beside the index.
CHECKSUM = "manifest.checksum"


@dataclass(frozen=True)
class InventoryShard(ManifestShard):
    skip: Location | None = None

    def _cells(self, table: pa.Table) -> pa.Table:
        """Only the rows that stand for content, each with the version to fetch."""
        cells = super()._cells(table)
        paths = [path or "" for path in cells["path"].to_pylist()]
        if isinstance(self.piece, CsvPiece):
            paths = [unquote_plus(path) for path in paths]
        cells = cells.set_column(0, "path", pa.array(paths, pa.string()))
        if "version_id" in cells.column_names:
            # An object from before versioning has no id here, and the id "null" in a request.
            ids = [each or "null" for each in cells["version_id"].to_pylist()]
            place = cells.column_names.index("version_id")
            cells = cells.set_column(place, "version_id", pa.array(ids, pa.string()))
        has_markers = "is_delete_marker" in cells.column_names
        markers = cells["is_delete_marker"].to_pylist() if has_markers else [False] * len(cells)
        own = (f"{self.skip}/",) if self.skip else ()
        keep = [
            str(marker).lower() != "true" and not path.endswith("/") and not path.startswith(own)
            for path, marker in zip(paths, markers, strict=True)
        ]
        return cells.filter(pa.array(keep, pa.bool_()))


def is_inventory(file: Location) -> bool:
    if not file.name.lower().endswith(".json"):
        return False
    with file.stream() as content:
        return b'"sourceBucket"' in content.read(1024)


def plan_inventory(index: Location, skip: Location | None) -> Input:
    try:
        described = json.loads(index.read())
        keys = [each["key"] for each in described["files"]]
        bucket = locate(f"s3://{described['destinationBucket'].rpartition(':')[2]}")
        form, headings = described["fileFormat"].casefold(), described["fileSchema"].split(",")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{index} is cut off, or not an S3 Inventory's manifest: {error}"
        ) from error
    if not keys:
        raise UsageError(f"no files to use in {index}")
    # A copy of the delivery keeps its layout. Of a lone index, the files are where Amazon put them.
    files = [index.parent.parent / "data" / key.rpartition("/")[2] for key in keys]
    if not files[0].is_file():
        files = [bucket / key for key in keys]

    def piece(file: Location) -> Piece:
        if form == "csv":
            return CsvPiece(file, headings=[_snake_case(heading) for heading in headings])
        return OrcPiece(file) if form == "orc" else ParquetPiece(file)

    return plan_manifest([InventoryShard(piece(file), bucket, skip=skip) for file in files])


def _snake_case(heading: str) -> str:
    """A CSV column's name in the other two formats: `ETag` is `e_tag`."""
    return re.sub(r"(?<=.)(?=[A-Z][a-z])", "_", heading.strip()).lower()
