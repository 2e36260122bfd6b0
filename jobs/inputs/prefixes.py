"""Listing an S3 prefix as many ranges of keys at once.

S3 gives 1,000 keys a request, and each request needs the last one's answer. But a listing may start
after any text, so a few one-key requests find keys further on, at which a range can be cut.
"""

import string
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile
from operator import eq

import pyarrow as pa

from nullsift.actors.listed import LISTED
from nullsift.jobs.inputs.tables import BATCH_ROWS, SHARD_ROWS, Shard, objects_table
from nullsift.jobs.store.s3 import S3Location
from nullsift.jobs.store.storage import Location

# Each range wastes half a page at its end, so more of them are not always faster.
RANGES_IN_FLIGHT = 16
MAX_PROBES = 24
ALPHABETS = (string.digits, string.ascii_lowercase, string.ascii_uppercase)
# The names of directory buckets, which list in no order.
UNORDERED = "--x-s3"


@dataclass(frozen=True)
class Keys:
    """Those past `after`, up to and with `until`. Both are keys that a listing gave."""

    after: str | None = None
    until: str | None = None
    # Continues from `after`, and also past the stretches in which S3 gives empty pages.
    token: str | None = None
    # The keys are known to share this many characters.
    shared: int = 0


@dataclass(frozen=True)
class PrefixShard(Shard):
    prefix: S3Location
    skip: Location | None
    keys: Keys = Keys()

    def __str__(self) -> str:
        return f"{self.prefix}/" + (f" after {self.keys.after}" if self.keys.after else "")

    def list(self) -> Iterator[pa.Table | Shard]:
        rows, count = LISTED.empty_table(), 0
        with (
            ThreadPoolExecutor(RANGES_IN_FLIGHT) as listers,
            ThreadPoolExecutor(MAX_PROBES) as probers,
        ):
            running = {listers.submit(self._advance, self.keys, RANGES_IN_FLIGHT, probers)}
            while running:
                done = wait(running, return_when=FIRST_COMPLETED).done.pop()
                running.remove(done)
                found, rest = done.result()
                rows = pa.concat_tables([rows, found])
                count += len(found)
                if count >= SHARD_ROWS * 2:
                    yield from (replace(self, keys=keys) for keys in rest)
                else:
                    active = len(running) + len(rest)
                    pieces = RANGES_IN_FLIGHT // max(1, active)
                    running |= {
                        listers.submit(self._advance, keys, pieces, probers) for keys in rest
                    }
                while len(rows) >= BATCH_ROWS or (len(rows) and not running):
                    yield rows[:BATCH_ROWS].combine_chunks()
                    rows = rows[BATCH_ROWS:]

    def _advance(
        self, keys: Keys, pieces: int, probers: ThreadPoolExecutor
    ) -> tuple[pa.Table, Sequence[Keys]]:
        """One page's rows, and the rest of the range in at most so many pieces."""
        start = {"StartAfter": keys.after} if keys.after else {}
        page = self.prefix.page(**({"ContinuationToken": keys.token} if keys.token else start))
        names = [key for key, _, _ in page.objects]
        end = _end_among(names, keys.until)
        own = (f"{self.skip.text}/",) if self.skip else ()
        files = self.prefix.files(page.objects[:end])
        rows = objects_table([file for file in files if not file[0].startswith(own)])
        if end is not None or not page.token:
            return rows, []
        rest = replace(keys, after=names[-1] if names else keys.after, token=page.token)
        if pieces < 2 or not names or self.prefix.bucket.endswith(UNORDERED):
            return rows, [rest]
        return rows, self._split(rest, names, pieces, probers)

    def _split(
        self, rest: Keys, names: Sequence[str], pieces: int, probers: ThreadPoolExecutor
    ) -> Sequence[Keys]:
        """Cut at the first character in which the keys to come differ from the page's."""
        last = names[-1]
        # Cuts at any later character would make pieces of under a page.
        page_depth = _shared_length(names[0], last)

        def keys_after(starts: Sequence[str]) -> Sequence[str]:
            chosen = _spread([each for each in starts if _before(each, rest.until)], MAX_PROBES)
            pages = probers.map(lambda each: self.prefix.page(StartAfter=each, MaxKeys=1), chosen)
            found = {key for page in pages for key, _, _ in page.objects}
            return sorted(key for key in found if _before(last, key) and _before(key, rest.until))

        depths = range(max(rest.shared, len((self.prefix / "").key)), page_depth)
        siblings = keys_after([last[:depth] + _next(last[depth]) for depth in depths])
        if not siblings:
            return [replace(rest, shared=max(rest.shared, page_depth))]
        stem = last[: _shared_length(last, siblings[-1])]
        first = siblings[-1][len(stem)]
        letters = set("".join(name[page_depth:] for name in names)).union(
            *(alphabet for alphabet in ALPHABETS if first in alphabet)
        )
        cuts = keys_after([stem + each for each in sorted(letters) if each > first])
        ordered = [siblings[-1]]
        for cut in cuts:
            if _before(ordered[-1], cut):
                ordered.append(cut)
        ends = [*_spread(ordered, pieces - 1), rest.until]
        return [replace(rest, until=ends[0]), *(Keys(*pair) for pair in pairwise(ends))]


def _end_among(names: Sequence[str], until: str | None) -> int | None:
    """How many of a page's keys are in the range, if it ends there."""
    if until is None:
        return None
    if until in names:
        return names.index(until) + 1
    if names and _before(until, names[-1]):  # It was deleted meanwhile.
        return next(index for index, name in enumerate(names) if _before(until, name))
    return None


def _before(key: str, other: str | None) -> bool:
    """In both of the orders in use: Amazon's by bytes, and other stores' folder by folder."""
    return other is None or (key < other and key.split("/") < other.split("/"))


def _shared_length(one: str, other: str) -> int:
    return len(list(takewhile(bool, map(eq, one, other))))


def _next(character: str) -> str:
    following = chr(min(ord(character) + 1, 0x10FFFF))
    return following if following.isprintable() else character


def _spread(items: Sequence[str], most: int) -> Sequence[str]:
    """At most so many, evenly spaced."""
    if len(items) <= most:
        return items
    return [items[(number + 1) * len(items) // (most + 1)] for number in range(most)]
