"""The name table: from what a user types to a `Statistic`."""

import os
import pkgutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import entry_points

from nullsift.detectors.backbones import Backbone
from nullsift.detectors.errors import UsageError
from nullsift.detectors.models import Model
from nullsift.detectors.statistics.base import Statistic

ENTRY_POINT_GROUP = "nullsift.statistics"
# Names the modules, joined by commas, that loading a calibration may import.
ALLOWED_MODULES = "NULLSIFT_ALLOW_MODULES"
# Import paths, since some of these modules need extras.
CLASSES = {
    "rigid": f"{__name__}.rigid.Rigid",
    "residual": f"{__name__}.residual.Residual",
    "stall_spatial": f"{__name__}.stall.StallSpatial",
    "stall_temporal": f"{__name__}.stall.StallTemporal",
    "d3": f"{__name__}.d3.D3",
    "column": f"{__name__}.column.Column",
    "classifier": f"{__name__}.classifier.Classifier",
    "aeroblade": f"{__name__}.aeroblade.Aeroblade",
    "manifold_bias": f"{__name__}.manifold_bias.ManifoldBias",
}
GROUPS = {"stall": ("stall_spatial", "stall_temporal")}
LEARNED = {
    "probe": f"{__name__}.probe.Probe",
    "compact": f"{__name__}.compact.CompactProbe",
    "mlorc": f"{__name__}.mlorc.Mlorc",
}


def expand(names: Sequence[str]) -> list[str]:
    """Replace each group by its members, and drop repeats."""
    parts = (name.strip().partition("@") for name in names)
    members = (one + at + rest for name, at, rest in parts for one in GROUPS.get(name, [name]))
    return list(dict.fromkeys(members))


def build(name: str, default_backbone: str, pinned: Backbone | None = None) -> Statistic:
    """Make `NAME[:PARAMETER][@BACKBONE]`, its weights pinned and known to be there."""
    call, _, backbone_name = name.partition("@")
    key, _, parameter = call.partition(":")
    statistic_class = _find(key)
    backbone = statistic_class.own_backbone or Backbone(default_backbone)
    backbone = replace(backbone, name=backbone_name or backbone.name)
    if pinned:
        backbone = replace(backbone, name=pinned.name, revision=pinned.revision)
    statistic = statistic_class(name, backbone, parameter or None)
    if any(needed.backbone for needed in statistic.passes):
        return statistic_class(name, backbone.pinned(), parameter or None)
    return statistic


def allow_modules(modules: Sequence[str] | None) -> None:
    """Let calibrations import these, in this process and those that it starts."""
    if modules:
        os.environ[ALLOWED_MODULES] = ",".join([*_allowed_modules(), *modules])


def rebuild(name: str, backbone: str, revision: str | None) -> Statistic:
    """`build` for a name that a file gave. A file must not choose which code gets imported."""
    key = name.partition("@")[0].partition(":")[0]
    if "." in key and key not in _plugins():
        _require_allowed(key)
    return build(name, backbone, Backbone(backbone, revision))


def learned(models: Sequence[Model]) -> list[Statistic]:
    """A statistic for each head, numbered where two have the same name."""
    statistics: dict[str, Statistic] = {}
    for number, model in enumerate(models, 1):
        for head in model.heads:
            head.layout.backbone.pinned()
            name = f"{head.name}_{number}" if head.name in statistics else head.name
            statistics[name] = pkgutil.resolve_name(LEARNED[head.method])(name, head, model.id)
    return list(statistics.values())


def _require_allowed(key: str) -> None:
    module, _, name = key.rpartition(".")
    # Through `vars`, since a lazy package imports more when asked for an attribute.
    is_imported = module in sys.modules and name in vars(sys.modules[module])
    if not (is_imported or any(key.startswith(f"{each}.") for each in _allowed_modules())):
        raise UsageError(
            f"the calibration names the statistic {key!r}, and importing it would run its code. If "
            f"you trust {module!r}, add --allow-module {module}, set "
            f"{ALLOWED_MODULES}={module}, or in Python import it first."
        )


def _allowed_modules() -> list[str]:
    return os.environ.get(ALLOWED_MODULES, "").replace(",", " ").split()


def _plugins() -> dict[str, str]:
    return {entry.name: entry.value for entry in entry_points(group=ENTRY_POINT_GROUP)}


def _find(key: str) -> type[Statistic]:
    path = CLASSES.get(key.lower())
    if path is None:
        plugins = _plugins()
        if "." not in key and key not in plugins:
            known = ", ".join([*CLASSES, *GROUPS, *plugins])
            raise UsageError(
                f"unknown statistic {key!r}: choose from {known}, or give module.Class"
            )
        path = plugins.get(key, key)
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"can't load the statistic {key}: {error}") from error
    if not (isinstance(found, type) and issubclass(found, Statistic)):
        raise UsageError(f"{key} is not a subclass of nullsift.Statistic")
    return found
