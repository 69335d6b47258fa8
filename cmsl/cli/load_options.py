"""The command-line flags of the load options, generated from their declarations in `cmsl.data.keywords`."""

import functools
from collections.abc import Callable, Iterable, Iterator
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from cmsl.cli.options import Command, build_option_decorator, check_not_input
from cmsl.data import value_types
from cmsl.data.keywords import OPTION_SPECS, Scope, get_keywords

_EDGE_FILE_HELP = {"require": "Required edges, one on each line.", "forbid": "Forbidden edges, one on each line."}
"""These options also have a flag `--NAME-file`, which is not a Python keyword."""


def _build_parameter(name: str, argument_type: Any, typer_option: Any) -> Parameter:
    return Parameter(
        name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[argument_type | None, typer_option]
    )


def _build_parameters(keywords: Iterable[str]) -> Iterator[Parameter]:
    for name in keywords:
        spec, flag = OPTION_SPECS[name], name.replace("_", "-")
        flags = f"--{flag}/--no-{flag}" if spec.value_type is value_types.BOOLEAN else f"--{flag}"
        metavar = spec.metavar or spec.value_type.metavar
        if spec.help:
            yield _build_parameter(name, spec.value_type.argument_type, Option(flags, metavar=metavar, help=spec.help))
        if name == "forbid":
            for keyword, text in _EDGE_FILE_HELP.items():
                yield _build_parameter(f"{keyword}_file", Path, Option(metavar="FILE", help=text))


def _convert_arguments(**arguments: Any) -> dict[str, Any]:
    """Return the arguments that are set, as Python keywords."""
    keywords = {name: argument for name, argument in arguments.items() if argument is not None}
    for name in filter(OPTION_SPECS.__contains__, keywords):
        keywords[name] = OPTION_SPECS[name].value_type.convert_argument(keywords[name])
    return keywords


def _build_decorator(parameter_name: str, *scopes: Scope) -> Callable[[Command], Command]:
    group = functools.partial(_convert_arguments)
    keywords = (name for scope in scopes for name in get_keywords(scope))
    group.__signature__ = Signature(list(_build_parameters(keywords)))  # type: ignore[attr-defined]
    return build_option_decorator(parameter_name, group)


with_reading_options = _build_decorator("reading", Scope.READING)
"""Add the flags of the reading options to a command, and pass their values as `reading`."""


def with_load_options(command: Command) -> Command:
    """Add the flags of all load options to `command`, and pass their values as `loading`."""

    @functools.wraps(command)
    def run_with_edge_files(loading: dict[str, Any], **arguments: Any) -> None:
        from cmsl.data.edge_lists import read_edges

        for keyword in _EDGE_FILE_HELP:
            if edge_file := loading.pop(f"{keyword}_file", None):
                loading[keyword] = [*loading.get(keyword, []), *read_edges(edge_file)]
                for path in (value for value in arguments.values() if isinstance(value, Path)):
                    check_not_input(path, edge_file)
        command(loading=loading, **arguments)

    return _build_decorator("loading", ~Scope.READING, Scope.READING)(run_with_edge_files)
