"""The pages on which people work through a queue."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import pyarrow as pa

from nullsift.jobs.reports.archive import Archive
from nullsift.jobs.reports.cards import Card
from nullsift.jobs.reports.deck import Deck
from nullsift.jobs.reports.findings import Review
from nullsift.jobs.reports.pages import render

ACCOUNTS_SHOWN = 200


def reviewers_pages(reviewers: int) -> tuple[str, ...]:
    return tuple(f"reviewer-{n + 1}.html" for n in range(reviewers)) if reviewers > 1 else ()


def write_pages(
    folder: Path,
    archive: Archive,
    review: Review,
    histogram: Sequence[int],
    deck: Deck,
    accounts: pa.Table | None,
    is_fake: Mapping[str, bool],
) -> None:
    """With several reviewers, index.html has the summary and the way to their pages."""
    script = files(__package__).joinpath("review.js").read_text("utf-8")
    shares = {name: deck.share(n, len(review.pages)) for n, name in enumerate(review.pages)}
    for name, own in {"index.html": Deck([], [], []) if shares else deck, **shares}.items():
        cards = list({id(card): card for each in vars(own).values() for card in each}.values())
        numbers = {id(card): number for number, card in enumerate(cards)}
        data = {
            "download": "verdicts.csv" if name == "index.html" else f"verdicts-{name[:-5]}.csv",
            "columns": ["segment", *archive.user_columns],
            "accountColumn": review.accounts
            and 1 + archive.user_columns.index(review.accounts.column),
            "cards": [_for_script(card, is_fake) for card in cards],
            "lists": {key: [numbers[id(c)] for c in each] for key, each in vars(own).items()},
        }
        page = render(
            "review.html",
            name=name,
            review=review,
            sources=[source.name for source in archive.folders],
            calibration=archive.calibration,
            histogram=histogram,
            deck=own,
            whole_deck=deck,
            shares=shares,
            cards=cards,
            accounts=[] if accounts is None else accounts[:ACCOUNTS_SHOWN].to_pylist(),
            data=data,
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
        (folder / name).write_bytes(page)


def _for_script(card: Card, is_fake: Mapping[str, bool]) -> dict[str, Any]:
    path, segment = card.row["path"], card.row["segment"]
    earlier = {is_fake[each] for each in (path, *card.copy_paths) if each in is_fake}
    return {
        "path": path,
        "sha256": card.row["sha256"],
        "values": [[segment] if segment else [], *card.columns.values()],
        "earlier": ("fake" if all(earlier) else "real") if earlier else "",
    }
