"""Self-contained HTML pages. Every value is escaped, and a page may load nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nullsift.jobs.wording import counted

HISTOGRAM_BINS = 20


@dataclass(frozen=True)
class Section:
    """A table that the terminal and a page both show."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


def render(template: str, **values: Any) -> bytes:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"counted": counted, "percent": percent, "thousands": "{:,}".format}
    return environment.get_template(template).render(math=math, **values).encode()


def percent(share: float, digits: int = 4) -> str:
    """To some significant digits, and never with an exponent."""
    return f"{np.format_float_positional(100 * share, digits, fractional=False, trim='-')}%"


def rate_with_interval(flagged: float | None, interval: tuple[float, float] | None) -> str:
    return (
        ""
        if flagged is None or interval is None
        else f"{flagged:.1%} ({interval[0]:.1%} to {interval[1]:.1%})"
    )
