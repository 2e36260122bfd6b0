"""For jobs that must see their whole input before they start: calibrate, train, evaluate, pairs."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from nullsift.detectors.errors import UsageError


@dataclass(frozen=True)
class Inventory:
    listed: list[pa.Table]

    @property
    def count(self) -> int:
        return sum(map(len, self.listed))

    def tables(self) -> Iterator[pa.Table]:
        return iter(self.listed)


@contextmanager
def freeze(listing: Iterable[pa.Table], source: object) -> Iterator[Inventory]:
    if not (listed := [table for table in listing if len(table)]):
        raise UsageError(f"no files to use in {source}")
    yield Inventory(listed)
