"""Options that several commands share."""

import functools
import inspect
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from cmsl.errors import InputError

if TYPE_CHECKING:
    from cmsl.solving.settings import Settings

type SolverSettings = Settings  # lazy: Typer evaluates annotations, and importing the class would import NumPy
Command = Callable[..., Any]
Source = Annotated[
    str, Argument(metavar="FILE", help="A table or a score file; - for standard input; or example:NAME.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]


def build_option_decorator(keyword: str, group: Callable[..., Any]) -> Callable[[Command], Command]:
    """Return a decorator that adds the parameters of `group` to a command, and passes its result as `keyword`."""
    group_parameters = inspect.signature(group).parameters

    def add_options(command: Command) -> Command:
        @functools.wraps(command)
        def run_with_group(**arguments: Any) -> Any:
            values = group(**{name: arguments.pop(name) for name in group_parameters})
            return command(**arguments, **{keyword: values})

        merged = [*inspect.signature(command).parameters.values(), *group_parameters.values()]
        parameters = [entry.replace(kind=entry.KEYWORD_ONLY) for entry in merged if entry.name != keyword]
        run_with_group.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_with_group.__annotations__ = {entry.name: entry.annotation for entry in parameters}
        return run_with_group

    return add_options


def _build_settings(
    backend: Annotated[str, Option(metavar="NAME", help="The solver; see `cmsl backends`.")] = "auto",
    presolve: Annotated[
        str | None, Option(metavar="none|bounds|clusters|lp", help="Default: the backend's choice.")
    ] = None,
    time_limit: Annotated[
        float | None, Option(metavar="S", help="Stop after S seconds with the best graph so far.")
    ] = None,
    threads: Annotated[int | None, Option(metavar="T", help="Default: every core.")] = None,
    seed: Annotated[int, Option(metavar="N", help="The same input and seed give the same graph.")] = 0,
    backend_option: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Set a backend's option.")] = None,
) -> SolverSettings:
    from cmsl.solving.settings import Settings, parse_backend_options

    return Settings(backend, presolve, time_limit, threads, seed, parse_backend_options(backend_option or []))


with_solver_options = build_option_decorator("settings", _build_settings)


def check_output(path: Path | None, *inputs: str | Path) -> None:
    """Raise an error, before any long work, if `path` is unwritable or is one of `inputs`."""
    from cmsl.runtime.files import check_writable

    if path is None:
        return
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot write {path}: {'it is a directory' if path.is_dir() else 'no such directory'}")
    check_not_input(path, *inputs)
    check_writable(path)


def check_not_input(path: Path, *inputs: str | Path) -> None:
    """Raise `InputError` if `path` is one of `inputs` under any name: a link, an example, or redirected stdin."""
    from cmsl.data.examples import example

    for source in map(str, inputs) if path.is_file() else ():
        files: list[str | Path | int] = [source, os.path.expanduser(source)]
        if source == "-":
            files.append(0)
        elif source.startswith("example:") and not os.path.exists(source):
            files.append(example(source.removeprefix("example:")))
        for file in files:
            with suppress(OSError):  # the reader reports an inaccessible input
                if os.path.samestat(os.stat(file), path.stat()):
                    raise InputError(f"{path} is the input; choose another name for the output")
