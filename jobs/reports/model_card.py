"""The card in a model's folder."""

import json
import re

from nullsift.detectors.models import Model


def model_card(model: Model) -> str:
    settings = {key: value for key, value in model.settings.items() if key not in ("data", "notes")}
    results = (
        f"| {head.name} | {_plain(head.layout.backbone.name)} | {head.results['real']} "
        f"| {head.results['fake']} | {head.results['auc']:.3f} |"
        for head in model.heads
    )
    lines = [
        f"# nullsift model {model.id}",
        "\nUse it with `nullsift calibrate REAL_FILES --model THIS_FOLDER --out calibration`.",
        "\n## Results",
        "\nValidation files are augmented and come from the training sources.",
        "\n| Statistic | Backbone | Real | Generated | Validation AUC |\n|---|---|---|---|---|",
        *results,
        "\n## Data",
        "\n| Kind | Class | Source | Files |\n|---|---|---|---|",
        *(f"| {' | '.join(_plain(str(cell)) for cell in row)} |" for row in model.settings["data"]),
        *(f"\n{_plain(note)}" for note in model.settings["notes"]),
        "\n## Settings\n",
        *(
            f"    {key} = {json.dumps(value)}"
            for key, value in settings.items()
            if value is not None
        ),
    ]
    return "\n".join(lines) + "\n"


def _plain(text: str) -> str:
    """Users' text, with nothing left that Markdown would act on."""
    return re.sub(r"([\\`*\[\]<>|&!])", r"\\\1", " ".join(text.split()))
