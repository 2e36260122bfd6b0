"""`nullsift explain`: one page about one file, fit to send to its uploader."""

import pyarrow.compute as pc

from nullsift.detectors.errors import UsageError
from nullsift.jobs.reports.appeal import Appeal
from nullsift.jobs.reports.archive import Archive
from nullsift.jobs.reports.cards import Card
from nullsift.jobs.reports.pages import render
from nullsift.jobs.reports.previews import Previews, Row
from nullsift.jobs.store.locations import PathLike, locate


def explain(results: PathLike, path: PathLike, out: PathLike) -> Appeal:
    """Write the page for the file at `path` to `out`. It shows nothing of any other file."""
    archive, page = Archive([locate(results)]), locate(out)
    if not page.name.lower().endswith((".html", ".htm")):
        raise UsageError(f"--out must name an .html file, such as appeal.html, not {page}")
    archive.require_outside(page)
    # Of several rows for one path, an appeal is against the most suspicious.
    row = min(_rows_of(archive, path), key=lambda row: (not row["flagged"], row["p_value"] or 2))
    segment = archive.segments_in(0).get(row["segment"])
    if row["segment"] and not segment:
        raise UsageError(f"{results} is partly upgraded: run `nullsift score` into it again first")
    card = Card(row, Previews().of([row])[0], segment)
    appeal = Appeal(card, archive.alpha, archive.calibration["built_in"])
    page.write(render("appeal.html", appeal=appeal, card=card))
    return appeal


def _rows_of(archive: Archive, path: PathLike) -> list[Row]:
    """Without the manifest's columns, which are no business of the uploader's."""
    own = [name for name in archive.schema.names if name not in archive.user_columns]
    whole, found, alike = str(locate(path)), [], []
    for part, table in archive.scan(["path"]):
        paths = table["path"]
        if pc.any(matches := pc.equal(paths, whole)).as_py():
            found.extend(archive.read(part, own).filter(matches).to_pylist())
        same_name = paths.filter(pc.ends_with(paths, f"/{whole.rpartition('/')[2]}"))
        alike.extend(same_name[:1].to_pylist())
    if not found:
        # Never taken as meant: the page could show somebody else's file.
        hint = f"did you mean {alike[0]}?" if alike else "give it as their `path` column does"
        raise UsageError(f"{whole} is not in the results at {archive.folders[0]}: {hint}")
    return found
