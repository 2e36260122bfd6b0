"""`nullsift train`: labelled files in, a model folder out."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from nullsift.actors.examination import Recipe
from nullsift.actors.rows import carried_values
from nullsift.detectors.backbones import Backbone
from nullsift.detectors.errors import UsageError, require_extra
from nullsift.detectors.media.alterations import AUGMENT
from nullsift.detectors.models import Head, Layout, Model
from nullsift.detectors.statistics.frames import FRAME_VIEW
from nullsift.detectors.statistics.probe import ProbeFeatures
from nullsift.jobs.engine.inventory import Inventory, freeze
from nullsift.jobs.engine.pipeline import synchronise
from nullsift.jobs.engine.session import ray_session
from nullsift.jobs.engine.stages import Resources, cuts_by_kind, measuring_stages
from nullsift.jobs.inputs.labels import list_labelled
from nullsift.jobs.inputs.listing import with_variants
from nullsift.jobs.reports.card import model_card
from nullsift.jobs.settings import TRAINING_PRESETS, TrainingSettings, load_settings
from nullsift.jobs.store.locations import PathLike, locate
from nullsift.jobs.store.output import claim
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
    layouts = _layouts(settings)
    features = [ProbeFeatures(layout) for layout in layouts if layout.blocks]
    copies = range(1, settings.copies + 1)
    listing = (
        copy
        for source in sources
        for listed in list_labelled(source, folder)
        for copy in with_variants(listed, copies)
    )
    # The number of workers changes no gradient, so a run may resume with another.
    identity = {"inputs": [str(source) for source in sources], **asdict(settings), "workers": None}

    with freeze(listing, ", ".join(map(str, sources))) as inventory:
        _require_enough(inventory, settings.copies)
        with claim(folder, "train", identity) as lease, ray_session():
            work = folder / "_work"
            cuts = cuts_by_kind(features)
            cuts.setdefault("image", [])  # Without a probe, images are only counted here.
            recipe = Recipe(cuts, alterations=dict.fromkeys(cuts, [AUGMENT] * settings.copies))
            synchronise(
                inventory, work, measuring_stages(features, recipe, resources), lease, "Reading"
            )
            examples = Examples.read(work)
            heads = [
                _fit(layout, examples, inventory, settings, resources)
                for layout in layouts
                if layout.kind in examples.kinds
            ]
            model = Model(
                tuple(heads), np.unique(examples.trained_on), asdict(settings) | examples.describe()
            )
            for name, data in {"README.md": model_card(model).encode(), **model.files}.items():
                (folder / name).write(data)
            work.clear()
    return model


def _layouts(settings: TrainingSettings) -> list[Layout]:
    if not (
        settings.views and settings.video_blocks and (settings.blocks or settings.method == "mlorc")
    ):
        raise UsageError("a probe needs at least one view and one block")
    images, clips = (
        Backbone(name).pinned() for name in (settings.backbone, settings.video_backbone)
    )
    return [
        Layout("image", images, settings.views, tuple(sorted(settings.blocks))),
        Layout("video", clips, (FRAME_VIEW.cut.region,), tuple(sorted(settings.video_blocks))),
    ]


def _require_enough(inventory: Inventory, copies: int) -> None:
    counts = Counter(
        fake for listed in inventory.tables() for fake in carried_values(listed, "fake")
    )
    require_both_classes(counts[False] // copies, counts[True] // copies, "files")


def _fit(
    layout: Layout,
    examples: Examples,
    inventory: Inventory,
    settings: TrainingSettings,
    resources: Resources,
) -> Head:
    from nullsift.jobs.training.probe import fit_probe  # Imports Ray.

    probe = fit_probe(layout, examples, settings.ridge) if layout.blocks else None
    if probe and (settings.method == "probe" or layout.kind == "video"):
        return probe

    from nullsift.jobs.training.mlorc import fit_mlorc  # Needs the `train` extra.

    return fit_mlorc(layout, probe, examples, inventory, settings, resources)
