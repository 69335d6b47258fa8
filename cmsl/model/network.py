"""The graph methods that results, fitted models and posteriors share."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from cmsl.errors import Unsupported
from cmsl.model.conditional_gaussian.parameters import Parameters
from cmsl.model.export import converters, graph_plot, text_formats
from cmsl.model.export.edge_styles import EdgeStyles, style_by_loss, style_by_strength
from cmsl.model.losses import EdgeLoss
from cmsl.model.strengths import CORRELATION, Strength
from cmsl.runtime.extras import import_extra
from cmsl.runtime.files import replace_atomically, write_text
from cmsl.structures.solution import Names, Solution


class _Exportable(Protocol):
    @property
    def parameters(self) -> Parameters: ...


class PlotMixin(ABC):
    """Plots of the graph `solution`."""

    solution: Solution
    continuous: Names

    @abstractmethod
    def _get_edge_styles(self) -> EdgeStyles:
        """Return the edges to draw, with their styles."""

    def _format_title(self) -> str:
        """Return the title of the plot in a notebook."""
        return repr(self)

    @property
    def variables(self) -> Names:
        return self.solution.variables

    @property
    def edges(self) -> tuple[tuple[str, str], ...]:
        return self.solution.edges

    @property
    def cliques(self) -> tuple[Names, ...]:
        return self.solution.cliques

    def plot(
        self,
        path: str | os.PathLike[str],
        *,
        only: str | None = None,
        width: float | None = None,
        groups: Mapping[str, str] | None = None,
        around: str | None = None,
    ) -> None:
        """Draw the graph and its junction tree to a .svg, .png or .pdf file.

        Args:
            path: Its suffix gives the format.
            only: "graph" or "tree", to omit the other.
            width: In inches. By default the names are 12 points high.
            groups: A label for each of some variables. Each label gets a colour.
            around: A variable, to draw only its neighbourhood.
        """
        view = graph_plot.PlotOptions(
            only, width, {str(name): str(label) for name, label in (groups or {}).items()}, around
        )
        drawing = graph_plot.render_plot(
            self.solution, graph_plot.infer_plot_format(Path(path)), self._get_edge_styles(), self.continuous, view
        )
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(drawing)

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, str]:
        """Return the plot for a notebook."""
        view = graph_plot.PlotOptions(title=self._format_title())
        try:
            return {
                "image/svg+xml": graph_plot.render_plot(
                    self.solution, "svg", self._get_edge_styles(), self.continuous, view
                ).decode()
            }
        except Unsupported as error:
            return {"text/plain": f"{self!r}\nNo plot: {error}"}


class GraphMixin(PlotMixin):
    """Separation tests and exports of the graph `solution`."""

    strengths: tuple[Strength, ...]
    """The strength of each edge, if the graph was learned from a dataset."""

    @abstractmethod
    def _get_model(self) -> _Exportable:
        """Return the `Model` of this graph."""

    def _get_edge_losses(self) -> tuple[EdgeLoss, ...]:
        return ()

    def _get_edge_styles(self) -> EdgeStyles:
        if self._get_edge_losses():
            return style_by_loss(self._get_edge_losses())
        correlations = {entry.edge: entry.value for entry in self.strengths if entry.measure == CORRELATION}
        return style_by_strength(
            correlations, {entry.edge: entry.value for entry in self.strengths if entry.edge not in correlations}
        )

    def separates(self, first: str | Names, second: str | Names, given: str | Names = ()) -> bool:
        """Return whether `given` blocks every path from `first` to `second`, making them conditionally independent.

        >>> import cmsl
        >>> result = cmsl.solve("example:zoo", columns=["hair", "milk", "eggs"])
        >>> result.separates("hair", "eggs", given="milk")
        True
        """
        groups = ([names] if isinstance(names, str) else names for names in (first, second, given))
        return self.solution.separates(*groups)

    def export(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Write `to_text(format)` to a file, whose suffix gives the format by default."""
        write_text(path, self.to_text(format or text_formats.infer_format(Path(path))))

    def to_text(self, format: str) -> str:
        """Return the graph as "dot", "graphml", "adjacency" or "formula", or the whole model as "uai".

        >>> import cmsl
        >>> print(cmsl.solve("example:zoo", columns=["hair", "milk", "eggs"]).to_text("formula"), end="")
        ~ hair*milk + milk*eggs
        """
        if format == "uai":
            return converters.format_uai(self._get_model().parameters)
        return text_formats.format_graph(self.solution, format, self.strengths)

    def to_networkx(self) -> Any:
        """Return a `networkx.Graph`. An edge has its strength, and after `cmsl.edges` its `status` and `loss`."""
        graph = import_extra("networkx", "interop").Graph()
        graph.add_nodes_from(self.variables)
        graph.add_edges_from(self.edges)
        graph.add_edges_from((*entry.edge, {entry.measure: entry.value}) for entry in self.strengths)
        for entry in self._get_edge_losses():
            graph.add_edge(*entry.edge, status=entry.status, **{} if entry.loss is None else {"loss": entry.loss})
        return graph

    def to_pgmpy(self) -> Any:
        """Return the same distribution as a `DiscreteBayesianNetwork` or a `LinearGaussianBayesianNetwork`."""
        return converters.convert_to_pgmpy(self._get_model().parameters)

    def to_pyagrum(self) -> Any:
        """Return a `MarkovRandomField`, for categorical data."""
        return converters.convert_to_pyagrum(self._get_model().parameters)
