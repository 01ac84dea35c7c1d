"""What every HTML page shares: its templates, its look, and figures that need no other file."""

import base64
import io
import math
import re
import threading
import warnings
from collections.abc import Callable, Mapping
from datetime import date
from functools import lru_cache
from typing import Any

import jinja2
import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from estimation.clock import Clock
from estimation.model.growth import GrowthModel
from rtiplan import __version__
from rtiplan.figures import without_math

_SAVING: Any = {"svg.fonttype": "none", "svg.hashsalt": "rtiplan", "text.parse_math": False}
_ONE_AT_A_TIME = threading.Lock()  # those settings are global, and Dask runs tasks in threads
_FONTS = "font-family: 'Segoe UI', Helvetica, Arial, 'Liberation Sans', sans-serif"
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")


def render_page(
    template: str, filters: Mapping[str, Callable[..., Any]] | None = None, **context: Any
) -> str:
    """Fill a template that extends base.html. Every value is escaped."""
    templates = _templates(tuple((filters or {}).items()))
    return templates.get_template(template).render(version=__version__, **context)


@lru_cache(maxsize=1)  # pages that share their filters are compiled once
def _templates(filters: tuple[tuple[str, Callable[..., Any]], ...]) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("rtiplan"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"svg": figure_url, "percent": percent, **dict(filters)}
    return templates


def figure_url(figure: Figure) -> str:
    """Return a figure as an SVG image's data URL, with its text shown as it was written."""
    buffer = io.StringIO()
    with _ONE_AT_A_TIME, rc_context(_SAVING), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")  # the browser has fonts
        without_math(figure).savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    svg = re.sub(r"font-family: [^;\"]*", _FONTS, _NOT_XML.sub("", buffer.getvalue()))
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()


def percent(share: float, decimals: int = 0) -> str:
    """Write a share, without rounding a small one to none or a large one to all."""
    if np.isnan(share):
        return ""
    step = 10.0 ** -(decimals + 2)
    if 0 < share < step:
        return f"under {step:.{decimals}%}"
    return f"over {1 - step:.{decimals}%}" if 1 - step < share < 1 else f"{share:.{decimals}%}"


def points(value: float, model: GrowthModel, finer: int = 0) -> str:
    """Write score points to the precision that the test's own spread warrants."""
    decimals = max(0, 2 + finer - math.floor(math.log10(model.obs_std)))
    return f"{round(value, decimals) + 0.0:,.{decimals}f}"


def when(time: float, clock: Clock) -> str:
    """Write a time as a reader would say it."""
    if clock.origin is None:
        return f"time {clock.spell(time)}"
    day = date.fromisoformat(clock.spell(time))
    return f"{day.day} {day:%b %Y}"
