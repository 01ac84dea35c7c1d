"""The look that every figure shares."""

import io
import re
import threading
import warnings
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from rtiplan.colours import GREY

_WIDTH = 7.5  # inches, as wide as a page
_SAVING: Any = {"svg.fonttype": "none", "svg.hashsalt": "rtiplan", "text.parse_math": False}
_ONE_AT_A_TIME = threading.Lock()  # those settings are global, and Dask runs tasks in threads
_FONTS = "font-family: 'Segoe UI', Helvetica, Arial, 'Liberation Sans', sans-serif"
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")


def new_axes(height: float, left: float = 0.09, right: float = 0.98) -> Axes:
    """Return plain axes on a figure `height` inches high. Fixed margins make it quick to draw."""
    figure = Figure(figsize=(_WIDTH, height))
    return _plain(figure.add_axes((left, 0.55 / height, right - left, 1 - 0.7 / height)))


def new_panels(
    height: float, columns: int = 1, rows: int = 1, sharey: bool = False
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its grid of plain axes, whose margins fit their labels."""
    figure = Figure(figsize=(_WIDTH, height), dpi=130, layout="constrained")
    panels = figure.subplots(rows, columns, sharey=sharey, squeeze=False)
    return figure, [_plain(axes) for axes in panels.flat]


def _plain(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["bottom", "left"]].set_color(GREY)
    axes.tick_params(color=GREY)
    return axes


def figure_of(axes: Axes) -> Figure:
    """Return the figure that `new_axes` made."""
    assert isinstance(axes.figure, Figure)
    return axes.figure


def without_math(figure: Figure) -> Figure:
    """Show a figure's text as it was written, though a user's label may hold dollar signs."""
    for text in figure.findobj(Text):
        text.set_parse_math(False)
    return figure


def picture(figure: Figure, kind: str = "png") -> bytes:
    """Return a figure as the content of a file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=150)
    return buffer.getvalue()


def svg_text(figure: Figure) -> str:
    """Return a figure as SVG, with its text shown as it was written."""
    buffer = io.StringIO()
    with _ONE_AT_A_TIME, rc_context(_SAVING), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")  # the browser has fonts
        without_math(figure).savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return re.sub(r"font-family: [^;\"]*", _FONTS, _NOT_XML.sub("", buffer.getvalue()))
