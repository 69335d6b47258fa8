"""A heat map of edge probabilities."""

from pathlib import Path
from typing import Any

import numpy as np

from cmsl.errors import Unsupported
from cmsl.model.export.graph_plot import MAX_VARIABLES
from cmsl.model.export.quoting import escape_matplotlib_text
from cmsl.structures.solution import Names

_MAX_LABELS = 150
_MAX_LABEL_LENGTH = 30


def save_figure(figure: Any, path: Path) -> None:
    """Save `figure` to `path`. A PDF gets TrueType fonts, since publishers reject Matplotlib's Type 3."""
    from matplotlib import rc_context

    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(path, dpi=150)


def draw_heat_map(names: Names, matrix: np.ndarray, path: Path) -> None:
    """Draw `matrix` to `path`, with `names` as labels and connected variables adjacent."""
    from matplotlib.figure import Figure

    if len(names) > MAX_VARIABLES:
        raise Unsupported(f"a heat map supports at most {MAX_VARIABLES:,} variables, got {len(names):,}")
    order, side_inches = _order_by_affinity(matrix), 3.5 + 0.14 * min(len(names), _MAX_LABELS)
    reordered = matrix[np.ix_(order, order)]
    np.fill_diagonal(reordered, np.nan)
    axes = Figure((side_inches + 1, side_inches), layout="constrained").subplots()
    axes.set_facecolor("0.85")
    image = axes.imshow(reordered, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    axes.figure.colorbar(image, label="Probability of the edge", shrink=0.7)
    truncated = [name if len(name) <= _MAX_LABEL_LENGTH else name[: _MAX_LABEL_LENGTH - 1] + "…" for name in names]
    labels = [escape_matplotlib_text(truncated[v]) for v in order] if len(names) <= _MAX_LABELS else []
    axes.set_xticks(range(len(labels)), labels, rotation=90, fontsize=8)
    axes.set_yticks(range(len(labels)), labels, fontsize=8)
    save_figure(axes.figure, path)


def _order_by_affinity(matrix: np.ndarray) -> list[int]:
    """Return a greedy order, in which each variable has the largest weight in `matrix` to the most recent ones."""
    order, affinity = [], -1e-6 * matrix.sum(axis=1)
    for _ in matrix:
        order.append(int(np.argmax(affinity)))
        affinity = 0.7 * affinity + matrix[order[-1]]
        affinity[order[-1]] = -np.inf
    return order
