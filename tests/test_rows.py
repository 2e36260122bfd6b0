"""A seeded walk through all that can happen to an archive and its job."""

from collections import Counter
from contextlib import suppress

import numpy as np
import pytest
from engines import decodes, picture, read_rows, write_calibration, write_manifest  # noqa: F401
from measured import STATISTIC

import nullsift
from nullsift import NullsiftError
from nullsift.detectors.errors import StorageError
from nullsift.jobs.store.locations import locate
from nullsift.jobs.store.parts import list_parts
from nullsift.jobs.store.results import Results

LEVEL = f"stat_{STATISTIC.name}"


class Killed(BaseException):
    pass


class Walk:
    """Checks the output after every write to it, since a kill may follow any."""

    def __init__(self, place, calibration, seed, monkeypatch):
        self.rng, self.calibration = np.random.default_rng(seed), calibration
        self.archive, self.out = locate(place) / "in", locate(place) / "out"
        self.manifest = f"{place}/list.csv"
        self.levels, self.hidden, self.notes = {}, set(), {}
        self.finished, self.may_go, self.is_out, self.writes_left = set(), set(), set(), None
        self.most_rows = Counter()
        storage = type(self.out)
        for name in ("write", "delete"):
            monkeypatch.setattr(storage, name, self._watched(getattr(storage, name)))
        for name in ("stat", "read_if_small"):
            monkeypatch.setattr(storage, name, self._unreliable(getattr(storage, name)))

    def _watched(self, change):
        def watched(location, *arguments):
            if not self.out.contains(location) or "_lease" in location.name:
                return change(location, *arguments)
            if self.writes_left is not None:
                self.writes_left -= 1
                if self.writes_left < 0:
                    raise Killed
            change(location, *arguments)
            return self.check() if location.name.endswith(".parquet") else None

        return watched

    def _unreliable(self, request):
        def unreliable(location, *arguments):
            if location.text in self.is_out:
                raise StorageError(f"Service unavailable: {location}")
            return request(location, *arguments)

        return unreliable

    def check(self):
        rows = read_rows(self.out.text) if list_parts(self.out) else []
        assert not Counter(row["path"] for row in rows) - self.most_rows
        scored = [row for row in rows if row["status"] == "scored"]
        assert self.finished - self.may_go <= {row["path"] for row in scored}
        self.finished = {row["path"] for row in scored}
        results = Results.of(self.out)
        stored = (results.measured(part, [STATISTIC.raw_column]) for part in results.parts)
        assert sum(map(len, stored)) == len(scored)

    def some(self, paths):
        return [path for path in sorted(paths) if self.rng.random() < 0.3]

    def put(self, path, level):
        self.levels[path] = level
        self.notes.setdefault(path, ["first"])
        self.hidden.discard(path)
        locate(path).write(picture(level))

    def add(self):
        for _ in range(self.rng.integers(1, 7)):
            name = f"{self.rng.integers(3)}/{len(self.levels)}.png"
            self.put((self.archive / name).text, int(self.rng.integers(40)))

    def change(self):
        for path in self.some(self.levels):
            self.put(path, int(self.rng.integers(40)))

    def hide(self):
        for path in self.some(self.levels):
            self.hidden.add(path)
            locate(path).delete()

    def restore(self):
        for path in sorted(self.hidden):
            self.put(path, self.levels[path])

    def annotate(self):
        """A path may have several rows, equal or not."""
        for path in self.some(self.levels):
            self.notes[path] = self.rng.choice(["a", "b"], self.rng.integers(1, 4)).tolist()

    def named(self):
        return [(path, note) for path, notes in self.notes.items() for note in notes]

    def run(self, rows=None, prune=False):
        """From a manifest of these rows, or from the folder."""
        present = self.levels.keys() - self.hidden
        paths = Counter(present if rows is None else (path for path, _ in rows))
        self.most_rows |= paths
        self.may_go = self.levels.keys() - paths.keys() if prune else set()
        source = self.archive.text
        if rows is not None:
            source = write_manifest(self.manifest, "path,note", self.rng.permutation(rows))
        return nullsift.score(source, self.out.text, calibration=self.calibration, prune=prune)

    def troubled_run(self):
        rows = self.named()
        rows = [None, rows, rows[: self.rng.integers(1, len(rows) + 1)]][self.rng.integers(3)]
        self.is_out = set([[], self.some(self.levels), self.levels][self.rng.integers(3)])
        self.writes_left = self.rng.integers(3, 14) if self.rng.random() < 0.4 else None
        with suppress(Killed, NullsiftError):
            self.run(rows, prune=self.rng.random() < 0.15)
        self.is_out, self.writes_left = set(), None
        self.check()


@pytest.mark.usefixtures("decodes")
def test_no_finished_row_is_lost_and_a_clean_run_sets_all_right(place, tmp_path, monkeypatch):
    seed = int("://" in place)
    walk = Walk(place, write_calibration(tmp_path / "calibration"), seed, monkeypatch)
    events = [walk.add, walk.change, walk.hide, walk.restore, walk.annotate]
    walk.add()
    for _ in range(6 if "://" in place else 14):
        for number in walk.rng.choice(len(events), 2):
            events[number]()
        walk.troubled_run()

    walk.restore()
    walk.run(walk.named())
    found = [(row["path"], row["note"], row[LEVEL]) for row in read_rows(walk.out.text)]
    assert sorted(found) == sorted((path, note, walk.levels[path]) for path, note in walk.named())
    assert walk.run(walk.named()).processed == 0
    assert [file.name for file in list_parts(walk.out / "_measurements")] == [
        part.name for part in list_parts(walk.out) if Results.of(walk.out).measured(part, [])
    ]
