"""Find AI-generated images and videos in an archive, at a stated rate of false accusations."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nullsift.detectors.backbones import Pass as Pass
    from nullsift.detectors.backbones import Taps as Taps
    from nullsift.detectors.backbones import Tokens as Tokens
    from nullsift.detectors.errors import NullsiftError as NullsiftError
    from nullsift.detectors.errors import UsageError as UsageError
    from nullsift.detectors.statistics.base import Statistic as Statistic
    from nullsift.detectors.views import Cut as Cut
    from nullsift.detectors.views import View as View
    from nullsift.jobs.commands.adapt import adapt as adapt
    from nullsift.jobs.commands.calibrate import calibrate as calibrate
    from nullsift.jobs.commands.detector import Detector as Detector
    from nullsift.jobs.commands.detector import add_scores as add_scores
    from nullsift.jobs.commands.evaluate import evaluate as evaluate
    from nullsift.jobs.commands.explain import explain as explain
    from nullsift.jobs.commands.pairs import pairs as pairs
    from nullsift.jobs.commands.rescore import rescore as rescore
    from nullsift.jobs.commands.review import review as review
    from nullsift.jobs.commands.score import score as score
    from nullsift.jobs.commands.train import train as train
    from nullsift.jobs.engine.stages import Resources as Resources

__version__ = "0.2.0"

# Loaded on first use, since every decoder process imports this package too.
_MODULES = {
    "adapt": "jobs.commands.adapt",
    "calibrate": "jobs.commands.calibrate",
    "score": "jobs.commands.score",
    "rescore": "jobs.commands.rescore",
    "pairs": "jobs.commands.pairs",
    "train": "jobs.commands.train",
    "evaluate": "jobs.commands.evaluate",
    "review": "jobs.commands.review",
    "explain": "jobs.commands.explain",
    "Detector": "jobs.commands.detector",
    "add_scores": "jobs.commands.detector",
    "Resources": "jobs.engine.stages",
    "Statistic": "detectors.statistics.base",
    "Pass": "detectors.backbones",
    "Taps": "detectors.backbones",
    "Tokens": "detectors.backbones",
    "Cut": "detectors.views",
    "View": "detectors.views",
    "NullsiftError": "detectors.errors",
    "UsageError": "detectors.errors",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'nullsift' has no attribute {name!r}")
    return getattr(importlib.import_module(f"nullsift.{_MODULES[name]}"), name)
