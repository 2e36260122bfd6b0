"""`nullsift calibrate`: real files in, a calibration folder out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from nullsift.actors.examination import Recipe
from nullsift.actors.rows import require_columns
from nullsift.detectors import statistics as table
from nullsift.detectors.artefacts import FORMAT
from nullsift.detectors.calibration import real_files
from nullsift.detectors.calibration.artefact import Calibration
from nullsift.detectors.calibration.canary import Recorder
from nullsift.detectors.calibration.reference import MIN_FILES
from nullsift.detectors.errors import UsageError
from nullsift.detectors.identity import fingerprint
from nullsift.detectors.media.types import FRAMING
from nullsift.detectors.models import Model
from nullsift.detectors.statistics.base import Statistic
from nullsift.jobs.engine.inventory import Inventory
from nullsift.jobs.engine.session import ray_session
from nullsift.jobs.engine.stages import Resources, cuts_by_kind, measuring_stages
from nullsift.jobs.inputs.labels import without_fakes
from nullsift.jobs.inputs.listing import list_input
from nullsift.jobs.ranking.calibrations import load_calibration, manifest_columns
from nullsift.jobs.settings import (
    BUILT_IN,
    CALIBRATION_PRESETS,
    TRAINING_FREE,
    CalibrationSettings,
    load_settings,
)
from nullsift.jobs.store.lease import Lease
from nullsift.jobs.store.locations import PathLike, locate
from nullsift.jobs.store.output import claim, read_run, write_run
from nullsift.jobs.store.storage import Location
from nullsift.jobs.wording import counted


def calibrate(
    input: PathLike,
    out: PathLike,
    *,
    preset: str | None = None,
    config: PathLike | None = None,
    backbone: str | None = None,
    statistics: Sequence[str] | None = None,
    models: Sequence[PathLike] | None = None,
    aggregate: str | None = None,
    segment_by: str | None = None,
    gate: bool = True,
    resources: Resources = Resources(),
) -> Calibration:
    """Calibrate on files known to be real. Statistics that `out` already holds are reused.

    `statistics`, `models` and `backbone` replace the built-in detector, unless `models` has
    "built-in". Without the `gate`, models look at every picture in full.
    """
    notes = []
    if not (preset or config) and (statistics or backbone or models):
        statistics, models = statistics or (TRAINING_FREE if backbone else ()), models or ()
        if BUILT_IN not in models:
            notes.append(f"The built-in models are left out. To keep them, add --model {BUILT_IN}.")
        elif not backbone:
            statistics = (*CALIBRATION_PRESETS["default"].statistics, *statistics)
    settings = load_settings(
        CALIBRATION_PRESETS,
        preset,
        config,
        backbone=backbone,
        statistics=statistics,
        models=None if models is None else [str(model) for model in models],
        aggregate=aggregate,
        segment_by=segment_by,
    )
    distinct = {model.id: model for name in settings.models for model in _load_models(name)}
    loaded_models = [model if gate else model.without_gates() for model in distinct.values()]
    chosen = _choose_statistics(settings, loaded_models)
    source, folder = locate(input), locate(out)
    not_real = 0

    def listing() -> Iterator[pa.Table]:
        nonlocal not_real
        for listed in list_input(source, folder):
            real = without_fakes(listed, source)
            not_real += len(listed) - len(real)
            yield real

    inventory = Inventory.of(listing(), source)
    if inventory.count < MIN_FILES:
        raise UsageError(
            f"calibrating needs at least {MIN_FILES} real files, and {source} has {inventory.count}"
        )
    require_columns(manifest_columns(chosen, settings.segment_by), inventory.tables[0])
    with claim(folder, "calibrate", {"input": str(source)}) as lease, ray_session():
        from nullsift.jobs.ranking.fitting import Fitting  # Imports Ray.

        fitting = Fitting(settings, chosen, loaded_models)
        calibration, kept_files = fitting.run(
            inventory, _measure(inventory, folder, chosen, resources, lease)
        )
        if not_real:
            notes.append(f"Left out {counted(not_real, 'file')} not labelled as real.")
        calibration = replace(calibration, notes=(*notes, *calibration.notes))
        (folder / real_files.FILE_NAME).write(kept_files)
        for name, data in calibration.files.items():
            (folder / name).write(data)
    return calibration


def _load_models(name: str) -> Sequence[Model]:
    if name == BUILT_IN:
        return load_calibration().models
    return [Model.read(lambda file: (locate(name) / file).read())]


def _choose_statistics(settings: CalibrationSettings, models: Sequence[Model]) -> list[Statistic]:
    named = (table.build(name, settings.backbone) for name in table.expand(settings.statistics))
    chosen = [*table.learned(models), *named]
    names = [each.name for each in chosen]
    if not chosen:
        raise UsageError("the settings name no statistic and no model")
    if unknown := sorted({*settings.weights, *settings.prefer} - set(names)):
        raise UsageError(
            f"weights or prefer name {unknown[0]!r}, which is not among {', '.join(names)}"
        )
    return chosen


def _measure(
    inventory: Inventory,
    folder: Location,
    statistics: Sequence[Statistic],
    resources: Resources,
    lease: Lease,
) -> dict[Location, list[Statistic]]:
    """Bring the stores of raw statistics up to date. Those that none holds yet get a new store."""
    run, making = read_run(folder) or {}, {"format": FORMAT, "framing": FRAMING}
    earlier: dict[str, list[str]] = run.get("stores", {})
    reusable = earlier if run.get("making") == making else {}
    wanted = {each.raw_column for each in statistics}
    stores = {name: kept for name, held in reusable.items() if (kept := sorted(wanted & set(held)))}
    if missing := sorted(wanted.difference(*stores.values())):
        stores[fingerprint(missing, sorted(earlier), making)] = missing
    write_run(folder, stores=stores, making=making)
    for name in earlier.keys() - stores.keys():
        (folder / "_statistics" / name).clear()

    contents = {
        folder / "_statistics" / name: [each for each in statistics if each.raw_column in held]
        for name, held in stores.items()
    }
    for store, held_statistics in contents.items():
        recipe = Recipe(cuts_by_kind(held_statistics))
        stages = measuring_stages(held_statistics, recipe, resources, Recorder())
        inventory.mirror(store, stages, lease, "Measuring")
    return contents
