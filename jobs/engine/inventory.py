"""The frozen listing, and its difference from what is committed. Both spill to disk."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from nullsift.detectors.errors import UsageError
from nullsift.jobs.store.parts import list_parts, read_part, write_table
from nullsift.jobs.store.storage import Location

ROWS_PER_BUCKET = 1_000_000
RECORD = np.dtype([("id", "S32"), ("position", np.int64)])


@dataclass(frozen=True)
class Difference:
    """Masks over the listing and over the committed rows, in the order of `parts`."""

    pending: np.ndarray
    stale: np.ndarray
    parts: list[tuple[Location, int]]

    def drop_stale(self) -> None:
        """Remove the rows of files that changed, are gone, or are to be tried again."""
        start = 0
        for part, length in self.parts:
            stale, start = np.asarray(self.stale[start : start + length]), start + length
            if stale.all():
                part.delete()
            elif stale.any():
                write_table(part, read_part(part).filter(~stale))


@dataclass(frozen=True)
class Inventory:
    scratch: Path
    count: int

    def tables(self, mask: np.ndarray | None = None) -> Iterator[pa.Table]:
        start = 0
        with pa.OSFile(str(self.scratch / "listing")) as file:
            for batch in pa.ipc.open_stream(file):
                table, stop = pa.table(batch), start + len(batch)
                chosen = table if mask is None else table.filter(np.asarray(mask[start:stop]))
                start = stop
                if len(chosen):
                    yield chosen

    def compare(self, folder: Location) -> Difference:
        """Match rows by id, one bucket of ids at a time."""
        parts: list[tuple[Location, int]] = []

        def committed_ids() -> Iterator[pa.ChunkedArray]:
            for part in list_parts(folder):
                ids = read_part(part, ["row_id"])["row_id"]
                parts.append((part, len(ids)))
                yield ids

        with tempfile.TemporaryDirectory(dir=self.scratch) as spill:
            buckets = range(1 + self.count // ROWS_PER_BUCKET)
            listed, committed = ([Path(spill, f"{side}{n}") for n in buckets] for side in "lc")
            pending = self._mask(_spill((table["row_id"] for table in self.tables()), listed))
            stale = self._mask(_spill(committed_ids(), committed))
            for files in zip(listed, committed, strict=True):
                wanted, present = (
                    np.sort(np.fromfile(file, RECORD).view("S40")).view(RECORD) for file in files
                )
                pending[_surplus(wanted, present)] = True
                stale[_surplus(present, wanted)] = True
        return Difference(pending, stale, parts)

    def _mask(self, length: int) -> np.ndarray:
        with tempfile.TemporaryFile(dir=self.scratch) as file:
            return np.memmap(file, bool, "w+", shape=max(1, length))


@contextmanager
def freeze(listing: Iterable[pa.Table], source: object) -> Iterator[Inventory]:
    """List once, so that files that arrive meanwhile wait for the next run."""
    with tempfile.TemporaryDirectory(prefix="nullsift-") as scratch:
        count = 0
        with ExitStack() as stack:
            writer = None
            for table in listing:
                writer = writer or stack.enter_context(
                    pa.ipc.new_stream(f"{scratch}/listing", table.schema)
                )
                writer.write_table(table)
                count += len(table)
        if not count:
            raise UsageError(f"no files to use in {source}")
        yield Inventory(Path(scratch), count)


def _spill(id_columns: Iterable[pa.ChunkedArray], files: list[Path]) -> int:
    """Deal ids, with their positions, into the files. Returns how many there were."""
    count = 0
    with ExitStack() as stack:
        outputs = [stack.enter_context(file.open("wb")) for file in files]
        for ids in id_columns:
            records = np.empty(len(ids), RECORD)
            records["id"] = ids.fill_null("").to_numpy()
            records["position"] = count + np.arange(len(ids))
            count += len(ids)
            buckets = records.view(np.uint64)[::5] % 1_000_003 % len(files)
            for bucket, output in enumerate(outputs):
                output.write(records[buckets == bucket].tobytes())
    return count


def _surplus(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The positions of our records that theirs don't match. Both are sorted, and repeats count."""
    ids, others = np.ascontiguousarray(ours["id"]), np.ascontiguousarray(theirs["id"])
    occurrence = np.arange(len(ids)) - np.searchsorted(ids, ids)
    matches = np.searchsorted(others, ids, "right") - np.searchsorted(others, ids)
    return np.asarray(ours["position"][occurrence >= matches])
