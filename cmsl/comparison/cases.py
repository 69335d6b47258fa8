"""The instances of a comparison, from files, directories and objects."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cmsl.comparison.fingerprint import compute_fingerprint
from cmsl.comparison.subsets import select_variables
from cmsl.data.generators import TRUTH_SUFFIX, Generated
from cmsl.data.keywords import INPUT_FORMATS, LoadKeywords, Source
from cmsl.data.load import load
from cmsl.data.records import is_list_of_labels, read_record
from cmsl.data.snapshot import SNAPSHOT_SUFFIX, read_snapshot
from cmsl.data.source import remove_compression_suffix
from cmsl.errors import CmslError, InputError, format_option
from cmsl.instance import Instance
from cmsl.scores.incomplete import IncompleteScore, create_missing_value_error

_FORMAT_ALIASES = ("tsv", "data", "xls", "ods", "zsav")
_INSTANCE_SUFFIXES = (*(f".{name}" for name in (*INPUT_FORMATS, *_FORMAT_ALIASES)), SNAPSHOT_SUFFIX)
Sources = Source | Generated | Iterable[Source | Generated] | Mapping[str, Source | Generated]


@dataclass(frozen=True, eq=False)
class Case:
    """The first `n` variables of `full_instance`, or, for a source that cannot be read, the `error`."""

    name: str
    n: int = 0
    full_instance: Instance | None = None
    digest: str = ""
    """A hash of the data, the score and the constraints, as they were read."""
    error: str = ""
    true_edges: frozenset[frozenset[str]] | None = None
    """The edges of the network that generated `full_instance`."""

    def compute_distance(self, edges: list[list[str]] | None) -> int | None:
        """Return the Hamming distance of `edges` from the true graph, or None if that is unknown, as for a prefix."""
        if edges is None or self.true_edges is None or self.full_instance is None or self.n < self.full_instance.n:
            return None
        return len(self.true_edges ^ set(map(frozenset, edges)))

    def select_instance(self) -> Instance:
        """Return the instance on the first `n` variables."""
        instance = self.full_instance
        assert instance is not None
        return instance if self.n == instance.n else select_variables(instance, list(range(self.n)))


def read_cases(sources: Sources, first: int | Iterable[int] | None, options: LoadKeywords) -> list[Case]:
    """Return a case for each of `sources` and each size in `first`, capped at the source's variable count."""
    sizes = None if first is None else sorted(map(int, set(first) if isinstance(first, Iterable) else {first}))
    if sizes is not None and (not sizes or sizes[0] < 1):
        raise InputError(f"{format_option('first')} needs one or more sizes, each at least 1, not {sizes}")
    cases, errors = [], []
    for name, source in _name_sources(sources).items():
        try:
            is_snapshot = isinstance(source, Path) and source.name.endswith(SNAPSHOT_SUFFIX)
            readable = source.instance if isinstance(source, Generated) else source
            full_instance = load(read_snapshot(source) if is_snapshot else readable, **options)
            true_edges = _read_true_edges(source, full_instance)
            if isinstance(full_instance.score, IncompleteScore):  # wraps any score without `accepts_missing_values`
                raise InputError(f"{name}: {create_missing_value_error('which each backend would impute differently')}")
            digest = compute_fingerprint(replace(full_instance, description=""), "the instance")
        except (CmslError, OSError) as error:
            errors.append(error)
            cases.append(Case(name, error=str(error)))
        else:
            capped_sizes = sorted({min(n, full_instance.n) for n in sizes or [full_instance.n]})
            cases += [Case(name, n, full_instance, digest, true_edges=true_edges) for n in capped_sizes]
    if len(errors) == len(cases):
        raise errors[0] if errors else InputError("there is no instance to compare on")
    return cases


def _read_true_edges(source: Any, instance: Instance) -> frozenset[frozenset[str]] | None:
    """Return the edges that generated `source`, if they are known and are on the variables of `instance`."""
    names, edges = (source.instance.names, source.edges) if isinstance(source, Generated) else ((), None)
    if isinstance(source, Path) and source.suffix == ".csv" and source.with_suffix(TRUTH_SUFFIX).is_file():
        record = read_record(source.with_suffix(TRUTH_SUFFIX))
        names, edges = record.get("variables", [*instance.names]), record["edges"]
        if not is_list_of_labels(names):
            raise InputError(f'{source.with_suffix(TRUTH_SUFFIX)}: "variables" must be a list of distinct names')
    return None if edges is None or set(names) != set(instance.names) else frozenset(map(frozenset, edges))


def _name_sources(sources: Any) -> dict[str, Any]:
    """Return `sources` by name: a file's name, its path if that name is repeated, or a number for an object."""
    if isinstance(sources, Mapping):
        return {str(name): _convert_path(source) for name, source in sources.items()}
    source_list = sources if isinstance(sources, list | tuple | Iterator) else [sources]
    expanded = [item for source in source_list for item in _expand_source(source)]
    paths = {path.resolve(): path for path in reversed(expanded) if isinstance(path, Path)}
    name_counts = Counter(path.name for path in paths.values())
    sources_by_name = {}
    for number, source in enumerate(expanded, 1):
        if isinstance(source, Path):
            source = paths[source.resolve()]
            sources_by_name[source.name if name_counts[source.name] == 1 else str(source)] = source
        else:
            sources_by_name[source if isinstance(source, str) else f"instance {number}"] = source
    return sources_by_name


def _convert_path(source: Any) -> Any:
    """Return `source` as a `Path` if it names a file or a directory, and otherwise unchanged."""
    is_path = isinstance(source, str | os.PathLike) and source != "-" and not str(source).startswith("example:")
    return Path(source).expanduser() if is_path else source


def _expand_source(source: Any) -> list[Any]:
    if not isinstance(path := _convert_path(source), Path):
        return [source]
    if not path.exists():
        raise InputError(f"there is no file or directory {path}")
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.iterdir() if file.is_file() and _is_instance_file(file.name))
    if not files:
        raise InputError(f"{path} contains no file that ends in {', '.join(_INSTANCE_SUFFIXES)}")
    return files


def _is_instance_file(name: str) -> bool:
    return not name.startswith(".") and remove_compression_suffix(name.lower()).endswith(_INSTANCE_SUFFIXES)
