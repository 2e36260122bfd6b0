"""Claiming an output folder: it is ours, has the same settings, and has no other writer."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from nullsift.detectors.errors import MissingError, UsageError
from nullsift.jobs.store.lease import Lease, leased
from nullsift.jobs.store.storage import Location

RUN_FILE = "_run.json"
FORMAT = 2
OTHER_SETTINGS = (
    "to continue, give the same settings (results keep their calibration in _calibration/). To "
    "change them, run `nullsift rescore`, or give another --out"
)


def read_run(folder: Location) -> dict[str, Any] | None:
    try:
        run: dict[str, Any] = json.loads((folder / RUN_FILE).read())
    except MissingError:
        return None
    if run["format"] > FORMAT:
        raise UsageError(f"{folder} has format {run['format']}: upgrade nullsift to read it")
    return run


def write_run(folder: Location, **fields: Any) -> None:
    """Set some fields of the folder's run file."""
    run = (read_run(folder) or {"format": FORMAT}) | fields
    (folder / RUN_FILE).write(json.dumps(run, indent=1).encode())


def made_by(folder: Location) -> str | None:
    return (read_run(folder) or {}).get("command")


@contextmanager
def claim(out: Location, command: str, settings: Mapping[str, Any]) -> Iterator[Lease]:
    settings = json.loads(json.dumps(settings))
    require_fit(out, command, settings)
    with leased(out) as lease:
        write_run(out, command=command, settings=settings)
        yield lease


def require_fit(out: Location, command: str, settings: Mapping[str, Any]) -> None:
    run = read_run(out)
    if run is None:
        if out.is_file() or any(
            not entry.location.name.startswith(("_", ".")) for entry in out.walk()
        ):
            raise UsageError(
                f"{out} already holds other files: give an empty or a new folder as --out"
            )
    elif run["command"] != command:
        raise UsageError(
            f"{out} holds the output of `nullsift {run['command']}`: give another --out"
        )
    elif changed := [key for key in settings if run["settings"].get(key) != settings[key]]:
        if command == "score" and not any(e.location.name[:5] == "part-" for e in out.walk()):
            return  # A run that wrote no row binds no later one.
        differences = "; ".join(
            f"{key} was {run['settings'].get(key)}, now {settings[key]}" for key in changed
        )
        advice = OTHER_SETTINGS if command == "score" else "give another --out"
        raise UsageError(f"{out} was made with other settings ({differences}): {advice}")
