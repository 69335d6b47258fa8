"""The figures of a comparison: time to proof, memory, and the quality of the graphs."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import combinations
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

from cmsl.comparison.row import BestScores, Row, find_best_scores
from cmsl.errors import InputError
from cmsl.model.export.graph_plot import FORMATS
from cmsl.model.export.heat_map import save_figure
from cmsl.model.export.quoting import escape_matplotlib_text
from cmsl.runtime.extras import import_extra
from cmsl.runtime.files import check_writable, replace_atomically

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MIN_TIME = 1e-4  # seconds; a logarithmic axis has no zero
_MARKERS = "osD^v<>PX*h"
_LIMIT_LINE_STYLE: dict[str, Any] = {"color": "0.35", "linestyle": "--", "linewidth": 1}

RowsByVariant = dict[str, list[Row]]


def check_plot_output(directory: Path, format: str) -> None:
    """Raise an error, before any run, if figures in `format` cannot be written to `directory`."""
    if format not in FORMATS:
        raise InputError(f"the figures' format is one of {', '.join(FORMATS)}, not {format!r}")
    if directory.exists() and not directory.is_dir():
        raise InputError(f"the figures need a directory, and {directory} is a file")
    outermost_missing = [path for path in (directory, *directory.parents) if not path.exists()][-1:]
    for path in outermost_missing or [directory / f"cactus.{format}"]:
        check_writable(path)
    import_extra("matplotlib", "plot")


def save_figures(rows: list[Row], directory: Path, format: str) -> list[Path]:
    """Write the figures of `rows` to `directory` in `format`, and return their paths."""
    check_plot_output(directory, format)
    directory.mkdir(parents=True, exist_ok=True)
    paths = []
    for name, axes in draw_figures(rows):
        paths.append(directory / f"{name}.{format}")
        with replace_atomically(paths[-1]) as temporary_path:
            save_figure(axes.figure, temporary_path)
    return paths


def draw_figures(rows: list[Row]) -> Iterator[tuple[str, Axes]]:
    """Yield the file stem and the axes of each figure of `rows`. Variants that supported no instance are omitted."""
    variants = dict.fromkeys(row.variant for row in rows if row.status != "unsupported")
    runs = {variant: [row for row in rows if row.variant == variant and row.n] for variant in variants}
    if not runs:
        return
    # Runs with no proof are drawn at the time limit, or without one at twice the longest proof time.
    max_proof_time = max(row.time_to_proof or _MIN_TIME for row in rows)
    time_limit = max(max_proof_time, *(row.settings.get("time_limit") or 2 * max_proof_time for row in rows))
    yield "cactus", _draw_cactus(runs, time_limit)
    for (i, first), (j, second) in combinations(enumerate(runs, 1), 2):
        name = re.sub(r"[^\w+-]+", "_", f"scatter-{i}-{j}-{first[:60]}-vs-{second[:60]}")
        yield name, _draw_scatter(runs, first, second, time_limit)
    times = _draw_medians(runs, "Time to proof (s)", lambda row: _get_plotted_time(row, time_limit))
    _mark_limit(times, time_limit)
    yield "time", times
    yield "memory", _draw_medians(runs, "Peak memory (MB)", _get_megabytes)
    best_scores = find_best_scores(rows)
    yield "shortfall", _draw_shortfalls(runs, best_scores)
    if any(row.improvements for row in rows):
        yield "anytime", _draw_anytime(runs, best_scores)
    if any(row.distance is not None for row in rows):
        distances = _draw_medians(runs, "Edges from the true graph", lambda row: row.distance)
        distances.set(yscale="linear", ylim=(0, None))
        yield "distance", distances


def _get_plotted_time(row: Row, time_limit: float) -> float | None:
    if row.status == "unsupported":
        return None
    return time_limit if row.time_to_proof is None else max(row.time_to_proof, _MIN_TIME)


def _get_megabytes(row: Row) -> float | None:
    """Return the peak memory, or None for a memout or an unsupported run, whose peak is not its requirement."""
    return None if row.status in ("unsupported", "memout") or not row.peak_memory else row.peak_memory / 1e6


def _create_axes(x_label: str, y_label: str, size: tuple[float, float] = (7.2, 4.4)) -> Axes:
    from matplotlib.figure import Figure
    from matplotlib.ticker import FormatStrFormatter, LogFormatter, MaxNLocator

    class MinorFormatter(LogFormatter):
        """Labels the ticks that `LogFormatter` selects on a short axis, in the notation of the major ticks."""

        def __call__(self, value: float, position: int | None = None) -> str:
            return super().__call__(value, position) and f"{value:g}"

    axes = Figure(size, layout="constrained").subplots()
    axes.set(
        xlabel=escape_matplotlib_text(x_label), ylabel=escape_matplotlib_text(y_label), yscale="log", axisbelow=True
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.yaxis.set_minor_formatter(MinorFormatter(minor_thresholds=(2, 0.5)))
    axes.grid(color="0.9")
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _draw_lines(axes: Axes, lines: dict[str, dict[Any, float]], **style: Any) -> None:
    handles = [
        axes.plot(list(line), list(line.values()), marker=_MARKERS[index % len(_MARKERS)], markersize=4, **style)[0]
        for index, line in enumerate(lines.values())
    ]
    axes.legend(handles, map(escape_matplotlib_text, lines), loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _draw_sorted(axes: Axes, runs: RowsByVariant, get_value: Callable[[Row], float | None]) -> None:
    values = {variant: sorted(x for x in map(get_value, rows) if x is not None) for variant, rows in runs.items()}
    _draw_lines(axes, {variant: dict(enumerate(line, 1)) for variant, line in values.items()})


def _mark_limit(axes: Axes, time_limit: float) -> None:
    axes.axhline(time_limit, **_LIMIT_LINE_STYLE)
    transform = axes.get_yaxis_transform()
    axes.annotate("no proof", (0, time_limit), (4, 3), xycoords=transform, textcoords="offset points", color="0.35")
    axes.set_ylim(top=2.5 * time_limit)


def _draw_cactus(runs: RowsByVariant, time_limit: float) -> Axes:
    axes = _create_axes(f"Instances proven, of {max(map(len, runs.values()))}", "Time to proof (s)")
    _draw_sorted(axes, runs, lambda row: None if row.time_to_proof is None else max(row.time_to_proof, _MIN_TIME))
    _mark_limit(axes, time_limit)
    return axes


def _create_shortfall_axes(x_label: str, y_label: str) -> Axes:
    axes = _create_axes(x_label, y_label)
    axes.set_yscale("symlog", linthresh=1)  # which has a zero
    axes.yaxis.set_major_formatter("{x:g}")
    return axes


def _draw_shortfalls(runs: RowsByVariant, best_scores: BestScores) -> Axes:
    axes = _create_shortfall_axes("Instances, from the nearest", "Short of the best known score")
    _draw_sorted(axes, runs, lambda row: row.compute_shortfall(best_scores))
    axes.set_ylim(-0.1, max(1, axes.get_ylim()[1]))
    return axes


def _draw_anytime(runs: RowsByVariant, best_scores: BestScores) -> Axes:
    """Draw the mean shortfall over time. A line starts when each of its runs that finds a graph has one."""
    axes, lines = _create_shortfall_axes("Time (s)", "Short of the best known score, mean over instances"), {}
    end_time = max(row.seconds or _MIN_TIME for rows in runs.values() for row in rows)
    for variant, rows in runs.items():
        rows = [row for row in rows if row.improvements and row.status != "invalid"]
        events = sorted((time, index, score) for index, row in enumerate(rows) for time, score in row.improvements)
        shortfalls, line = dict[int, float](), dict[float, float]()
        for time, index, score in events:
            shortfalls[index] = rows[index].compute_shortfall(best_scores, score) or 0.0
            if len(shortfalls) == len(rows):
                line[max(time, _MIN_TIME)] = sum(shortfalls.values()) / len(rows)
        lines[variant] = line | {max(end_time, *line): [*line.values()][-1]} if line else line
    _draw_lines(axes, lines, drawstyle="steps-post", markevery=slice(-1, None))
    axes.set(xscale="log", ylim=(-0.1, max(1, axes.get_ylim()[1])))
    axes.xaxis.set_major_formatter("{x:g}")
    return axes


def _draw_scatter(runs: RowsByVariant, first: str, second: str, time_limit: float) -> Axes:
    axes = _create_axes(f"{first}: time to proof (s)", f"{second}: time to proof (s)", (6.0, 5.2))
    xs, ys = (
        {(row.instance, row.n): _get_plotted_time(row, time_limit) for row in runs[name]} for name in (first, second)
    )
    points = [(x, y, case[1]) for case, x in xs.items() if x and (y := ys.get(case))]
    axis_range = min([time_limit / 10, *(min(x, y) for x, y, _ in points)]) / 2, 2.5 * time_limit
    axes.set(xscale="log", xlim=axis_range, ylim=axis_range, aspect="equal")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.plot(axis_range, axis_range, color="0.6", linewidth=1)
    axes.axvline(time_limit, **_LIMIT_LINE_STYLE)
    _mark_limit(axes, time_limit)
    if points:
        x_values, y_values, n = zip(*points, strict=True)
        dots = axes.scatter(x_values, y_values, c=n, s=28, edgecolors="white", linewidths=0.4, zorder=3)
        ticks = range(min(n), max(n) + 1, 1 + (max(n) - min(n)) // 8)
        axes.figure.colorbar(dots, label="Variables", ticks=ticks, shrink=0.8)
    return axes


def _draw_medians(runs: RowsByVariant, label: str, get_value: Callable[[Row], float | None]) -> Axes:
    axes = _create_axes("Variables", f"{label}, median over instances")
    lines = {}
    for variant, rows in runs.items():
        values_by_n = defaultdict(list)
        for row in rows:
            if (value := get_value(row)) is not None:
                values_by_n[row.n].append(value)
        lines[variant] = {n: median(values_by_n[n]) for n in sorted(values_by_n)}
    _draw_lines(axes, lines)
    return axes
