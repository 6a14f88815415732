"""Line charts as SVG."""

import io

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from graphtide.reporting.document import LineChart

_PRIMARY_COLOR, _SECONDARY_COLORS = "#0b6fb8", ("#454f5b", "#d98314", "#9a6fc4")
_LINE_STYLES = ("-", (0, (4, 1.5)), (0, (1.2, 1.2)))
_MAX_MARKERS, _AXIS_WIDTH_CHARS = 30, 48
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "graphtide",  # Makes the output deterministic.
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": "#b8c0ca",
    "axes.labelcolor": "#5a6573",
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#e6eaef",
    "xtick.color": "#5a6573",
    "ytick.color": "#5a6573",
    "ytick.major.size": 0,
}


def render_svg(chart: LineChart) -> bytes:
    # Bypass pyplot and reset the style, to be independent of the caller's figures and rcParams.
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure(figsize=(4.8, 2.7), layout="constrained")
        axes = figure.subplots()
        _plot_lines(axes, chart)
        _label_axes(axes, chart)
        if len(chart.lines) > 1:
            figure.legend(loc="outside upper center", ncols=5, frameon=False, columnspacing=1, handlelength=1.6)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()


def _plot_lines(axes: Axes, chart: LineChart) -> None:
    x = np.arange(len(chart.tick_labels))
    if chart.interval is not None:
        low, high = np.array(chart.interval, float)
        axes.fill_between(x, low, high, color=_PRIMARY_COLOR, alpha=0.15, linewidth=0, label="interval")
    for index, (name, series) in enumerate(chart.lines.items()):
        values, style_index = np.array(series, float), (index - 1) % len(_SECONDARY_COLORS)
        # A value between two missing ones has no line segment, so it needs a marker.
        is_missing = np.pad(np.isnan(values), 1, constant_values=True)
        has_marker = (is_missing[:-2] & is_missing[2:]) | (len(x) <= _MAX_MARKERS)
        (line,) = axes.plot(x, values, label=name, marker="o", markevery=has_marker.tolist(), markersize=2.5)
        if index:
            line.set(color=_SECONDARY_COLORS[style_index], linestyle=_LINE_STYLES[style_index], linewidth=1.1)
        else:
            line.set(color=_PRIMARY_COLOR, linewidth=1.8, zorder=3)
    if chart.marker is not None:
        marker_x, marker_label = chart.marker
        axes.axvline(marker_x, color="#8b96a3", linewidth=0.8, linestyle=":")
        axes.text(marker_x, 1.02, marker_label, transform=axes.get_xaxis_transform(), ha="center", color="#5a6573")


def _label_axes(axes: Axes, chart: LineChart) -> None:
    labels = [tick.replace(" ", "\n", 1) for tick in chart.tick_labels]
    label_width = max(len(part) for label in labels for part in label.split("\n"))
    step = -(-len(labels) // max(2, min(8, _AXIS_WIDTH_CHARS // (label_width + 2))))
    axes.set_xticks(range(0, len(labels), step), labels[::step])
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.set_xlabel(chart.x_label)
