"""The Typer application."""

from itertools import chain
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from cmsl.cli.commands.backends import run_backends
from cmsl.cli.commands.compare import run_compare
from cmsl.cli.commands.edges import run_edges
from cmsl.cli.commands.encode import run_encode
from cmsl.cli.commands.export import run_export
from cmsl.cli.commands.fit import run_fit
from cmsl.cli.commands.generate import run_generate
from cmsl.cli.commands.independence import run_test
from cmsl.cli.commands.loglik import run_loglik
from cmsl.cli.commands.plot import run_plot
from cmsl.cli.commands.posterior import run_posterior
from cmsl.cli.commands.predict import run_impute, run_predict
from cmsl.cli.commands.query import run_query
from cmsl.cli.commands.sample import run_sample
from cmsl.cli.commands.score import run_score
from cmsl.cli.commands.solve import run_solve
from cmsl.cli.commands.verify import run_verify
from cmsl.cli.options import Command

_GROUPS: dict[str, list[Command]] = {
    "Learn a graph": [run_solve, run_verify, run_edges, run_posterior, run_test],
    "Use it": [run_plot, run_export, run_fit, run_query, run_predict, run_impute, run_loglik, run_sample],
    "Study solvers": [run_backends, run_compare, run_generate, run_score, run_encode],
}


def _get_name(command: Command) -> str:
    return command.__name__.removeprefix("run_")


class _GroupedHelp(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, commands in _GROUPS.items():
            names = list(map(_get_name, commands))
            summaries = [self.commands[name].get_short_help_str(formatter.width - width - 6) for name in names]
            with formatter.section(title):
                formatter.write_dl(zip((name.ljust(width) for name in names), summaries, strict=True))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"cmsl {version('cmsl')}")
        raise typer.Exit


def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Learn score-optimal chordal Markov networks. Try: cmsl solve example:voting"""


def build_app() -> typer.Typer:
    """Return the application, with each function `run_NAME` in `_GROUPS` as the command NAME."""
    app = typer.Typer(
        cls=_GroupedHelp,
        callback=_declare_global_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for command in chain(*_GROUPS.values()):
        app.command(_get_name(command))(command)
    return app
