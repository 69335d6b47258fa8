"""The styles of the edges in a plot, and their legend."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from cmsl.model.losses import EdgeLoss
from cmsl.structures.dataset import NamedEdge

_GREY = (0x3A, 0x45, 0x50)
_RED = (0xC4, 0x3B, 0x1E)
_BLUE = (0x1B, 0x62, 0xB0)


class EdgeStyle(NamedTuple):
    strength: float = 0.3
    """From 0 to 1. A strong edge is drawn wide, dark and short."""
    colour: tuple[int, int, int] = _GREY
    dashed: bool = False

    @property
    def attributes(self) -> dict[str, str]:
        """Return the Graphviz edge attributes."""
        opacity = 0.2 + 0.8 * min(1.0, 1.5 * self.strength) ** 1.2  # so that weak edges do not hide strong ones
        colour = bytes([*self.colour, round(255 * opacity)]).hex()
        style = "dashed" if self.dashed else "solid"
        return {"penwidth": f"{0.6 + 5 * self.strength**1.2:.2f}", "color": f"#{colour}", "style": style}


class EdgeStyles(NamedTuple):
    by_edge: Mapping[NamedEdge, EdgeStyle]
    legend_title: str = ""
    legend: tuple[tuple[str, EdgeStyle], ...] = ()


def style_by_probability(probabilities: Mapping[NamedEdge, float]) -> EdgeStyles:
    """Return styles whose strength is proportional to `probabilities`."""
    legend = tuple((f"{p:g}", EdgeStyle(0.7 * p)) for p in (0.1, 0.5, 1))
    return EdgeStyles({edge: EdgeStyle(0.7 * p) for edge, p in probabilities.items()}, "probability", legend)


def style_by_loss(losses: Iterable[EdgeLoss]) -> EdgeStyles:
    """Return styles whose strength grows with ln(1 + loss). Unproven `losses` are dashed."""
    losses = list(losses)
    max_loss = max([1.0, *(entry.loss or 0.0 for entry in losses)])

    def get_style(loss: float | None, proven: bool) -> EdgeStyle:
        strength = float(proven) if loss is None else math.log1p(max(0.0, loss)) / math.log1p(max_loss)
        return EdgeStyle(strength, dashed=not proven)

    ticks = sorted({1.0, _round_down(math.sqrt(max_loss)), _round_down(max_loss)})
    legend = [(f"{tick:g}", get_style(tick, True)) for tick in ticks]
    legend += [("not proven", EdgeStyle(dashed=True))] * (not all(entry.proven for entry in losses))
    styles = {entry.edge: get_style(entry.loss, entry.proven) for entry in losses}
    return EdgeStyles(styles, "score lost without the edge", tuple(legend))


def style_by_strength(correlations: Mapping[NamedEdge, float], informations: Mapping[NamedEdge, float]) -> EdgeStyles:
    """Return styles on one scale for partial `correlations` and conditional mutual `informations`.

    Information is drawn as wide as the correlation that has the same mutual information.
    """
    equivalents = {edge: _convert_to_correlation(nats) for edge, nats in informations.items()}
    max_value = max([0.01, *map(abs, correlations.values()), *equivalents.values()])

    def get_signed_style(value: float) -> EdgeStyle:
        return EdgeStyle(abs(value) / max_value, _RED if value < 0 else _BLUE)

    ticks, legend = (_round_down(max_value / 3), _round_down(max_value)), []
    if correlations:
        for value in (-ticks[1], -ticks[0], *ticks):
            legend.append((f"{value:+g}".replace("-", "−"), get_signed_style(value)))
    if informations:
        for nats in sorted({_round_down(max(1e-4, *informations.values()) / divisor) for divisor in (10, 1)}):
            legend.append((f"{nats:g} nats", EdgeStyle(min(1.0, _convert_to_correlation(nats) / max_value))))
    styles = {edge: get_signed_style(value) for edge, value in correlations.items()}
    styles |= {edge: EdgeStyle(value / max_value) for edge, value in equivalents.items()}
    titles = ["partial correlation"] * bool(correlations) + ["conditional mutual information"] * bool(informations)
    return EdgeStyles(styles, ", or ".join(titles), tuple(legend))


def _convert_to_correlation(nats: float) -> float:
    """Return the correlation of a bivariate normal whose mutual information is `nats`."""
    return math.sqrt(-math.expm1(-2 * max(0.0, nats)))


def _round_down(number: float) -> float:
    """Round `number` down to one significant digit."""
    unit = 10.0 ** math.floor(math.log10(number))
    return float(f"{math.floor(number / unit + 1e-9) * unit:.1g}")
