"""`nullsift train`: labelled files in, a model folder out."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from nullsift.actors.examination import Recipe
from nullsift.actors.rows import carried_values
from nullsift.detectors.errors import require_extra
from nullsift.detectors.media.alterations import AUGMENT
from nullsift.detectors.models import Head, Model
from nullsift.jobs.engine.inventory import Inventory
from nullsift.jobs.engine.session import ray_session
from nullsift.jobs.engine.stages import Resources, cuts_by_kind, measuring_stages
from nullsift.jobs.inputs.labels import list_labelled
from nullsift.jobs.inputs.listing import with_variants
from nullsift.jobs.reports.model_card import model_card
from nullsift.jobs.settings import TRAINING_PRESETS, TrainingSettings, load_settings
from nullsift.jobs.store.locations import PathLike, locate
from nullsift.jobs.store.output import claim
from nullsift.jobs.training.blueprints import Blueprint, plan_heads
from nullsift.jobs.training.examples import Examples, require_both_classes


def train(
    inputs: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    method: str | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    backbone: str | None = None,
    met: bool | None = None,
    workers: int | None = None,
    resources: Resources = Resources(),
) -> Model:
    """Train on pairs, labelled manifests, folders with `real/` and `fake/`, or a mix."""
    settings = load_settings(
        TRAINING_PRESETS, preset, config, method=method, backbone=backbone, met=met, workers=workers
    )
    sources = [
        locate(each) for each in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)
    ]
    folder = locate(out)
    if settings.method == "mlorc":
        require_extra("train", "peft")
    blueprints = plan_heads(settings)
    features = [statistic for each in blueprints for statistic in each.statistics]
    copies = range(1, settings.copies + 1)
    listing = (
        copy
        for source in sources
        for listed in list_labelled(source, folder)
        for copy in with_variants(listed, copies)
    )
    # The number of workers changes no gradient, so a run may resume with another.
    identity = {"inputs": [str(source) for source in sources], **asdict(settings), "workers": None}

    inventory = Inventory.of(listing, ", ".join(map(str, sources)))
    _require_enough(inventory, settings.copies)
    with claim(folder, "train", identity) as lease, ray_session():
        work = folder / "_work"
        cuts = cuts_by_kind(features)
        cuts.setdefault("image", [])  # Without a probe, images are only counted here.
        recipe = Recipe(cuts, alterations=dict.fromkeys(cuts, [AUGMENT] * settings.copies))
        inventory.mirror(work, measuring_stages(features, recipe, resources), lease, "Reading")
        examples = Examples.read(work)
        heads = [
            _fit(each, examples, inventory, settings, resources)
            for each in blueprints
            if each.layout.kind in examples.kinds
        ]
        inherited = [each.base.trained_on for each in blueprints if each.base]
        trained_on = np.unique(np.concatenate([examples.trained_on, *inherited]))
        model = Model(tuple(heads), trained_on, asdict(settings) | examples.describe())
        for name, data in {"README.md": model_card(model).encode(), **model.files}.items():
            (folder / name).write(data)
        work.clear()
    return model


def _require_enough(inventory: Inventory, copies: int) -> None:
    counts = Counter(fake for listed in inventory.tables for fake in carried_values(listed, "fake"))
    require_both_classes(counts[False] // copies, counts[True] // copies, "files")


def _fit(
    blueprint: Blueprint,
    examples: Examples,
    inventory: Inventory,
    settings: TrainingSettings,
    resources: Resources,
) -> Head:
    from nullsift.jobs.training.probe import fit_probe  # Imports Ray.

    layout = blueprint.layout
    probe = fit_probe(blueprint, examples, settings) if layout.blocks else None
    if probe and (settings.method == "probe" or layout.kind == "video"):
        return probe

    from nullsift.jobs.training.mlorc import fit_mlorc  # Needs the `train` extra.

    return fit_mlorc(blueprint, probe, examples, inventory, settings, resources)
