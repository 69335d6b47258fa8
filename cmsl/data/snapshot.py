"""Store an instance, with its scores or data and its constraints, in one JSON file. Failing instances use this."""

import hashlib
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cmsl.data.keywords import Scope, get_keywords
from cmsl.data.migrations import build_header, migrate_record
from cmsl.data.options import Options
from cmsl.errors import CmslError, InputError, Unsupported
from cmsl.instance import Instance
from cmsl.runtime.budget import Budget
from cmsl.runtime.files import write_text
from cmsl.scores.base import SetScore
from cmsl.scores.registry import build_score, get_score_keywords
from cmsl.scores.stored import StoredScore
from cmsl.structures import sets
from cmsl.structures.dataset import MISSING_CODE, Dataset, Variable

FORMAT = "cmsl-instance"
SNAPSHOT_SUFFIX = ".instance.json"
_MAX_SCORES = 2**20
_CONSTRAINTS = ("max_clique_size", "required", "forbidden", "edge_penalty")


def to_stored_instance(instance: Instance) -> Instance:
    """Return `instance` with its score replaced by a precomputed score table."""
    max_size = instance.clique_limit
    if instance.needs_strong_decomposability or instance.incomplete_dataset:
        raise Unsupported("a score table cannot represent an instance with mixed columns or missing values")
    if sets.count_sets(instance.n, max_size) > _MAX_SCORES:
        raise Unsupported(f"the instance has over {_MAX_SCORES:,} scores")
    return replace(
        instance,
        score=StoredScore(instance.n, max_size, instance.score.compute_score_table(max_size, Budget(1)).values),
    )


def save_snapshot(instance: Instance, directory: Path, stem: str, note: str, seed: int = 0) -> Path:
    """Write `instance` to `directory`. The name is `stem` and a content hash, so no other snapshot is overwritten."""
    record = {"variables": instance.names, **{name: getattr(instance, name) for name in _CONSTRAINTS}}
    record["edge_weights"] = list(instance.edge_weights.items())
    record |= _build_score_record(instance)
    digest = hashlib.sha256(json.dumps(record).encode()).hexdigest()[:8]
    path = directory / f"{stem}-{digest}{SNAPSHOT_SUFFIX}"
    directory.mkdir(parents=True, exist_ok=True)
    write_text(path, json.dumps(build_header(FORMAT) | {"note": note, "seed": seed} | record) + "\n")
    return path


def _build_score_record(instance: Instance) -> dict[str, Any]:
    score, dataset = instance.score, instance.incomplete_dataset or instance.score.data
    if isinstance(score, StoredScore):
        return {"score": score.name, "max_size": score.max_size, "scores": score.scores.tolist()}
    if dataset is None:
        return _build_score_record(to_stored_instance(instance))
    columns = [np.where(dataset.get_missing_mask(v), None, column).tolist() for v, column in enumerate(dataset.columns)]  # type: ignore[call-overload]
    levels = [variable.levels for variable in dataset.variables]
    record = get_score_keywords(score) | {"weights": dataset.weights.tolist(), "draw_count": dataset.draw_count}
    record["blocks"] = [variable.block for variable in dataset.variables]
    return record | ({"levels": levels, "codes": columns} if dataset.categorical else {"values": columns})


def read_snapshot(path: str | os.PathLike[str]) -> Instance:
    """Read an instance that `save_snapshot` wrote."""
    try:
        record = json.loads(Path(path).read_bytes())
        if record["format"] != FORMAT:
            raise InputError(f"{path} has the format {record['format']!r}, not {FORMAT!r}")
        record = migrate_record(record, path)
        names = tuple(map(str, record["variables"]))
        weights = {tuple(edge): weight for edge, weight in record.get("edge_weights", [])}
        constraints = {name: record[name] for name in _CONSTRAINTS}
        return Instance(names, _read_score(names, record), edge_weights=weights, **constraints)
    except CmslError:
        raise
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is not a valid saved instance: {error!r}") from error


def _read_score(names: tuple[str, ...], record: dict[str, Any]) -> SetScore:
    if record["score"] == StoredScore.name:
        return StoredScore(len(names), record["max_size"], record["scores"])
    scoring = {name: record[name] for name in get_keywords(Scope.SCORING) if name in record}
    return build_score(_read_dataset(names, record), **Options.from_keywords(scoring).to_keywords())


def _read_dataset(names: tuple[str, ...], record: dict[str, Any]) -> Dataset:
    """In "codes", a continuous column has null for its levels. A missing value is null."""
    stored = record["values"] if "values" in record else record["codes"]
    values, weights = np.array(stored, np.float64), np.array(record["weights"], np.int64)
    levels, blocks = (record.get(key, [None] * len(names)) for key in ("levels", "blocks"))
    variables = tuple(
        Variable(name, None if labels is None else tuple(labels), block=block)
        for name, labels, block in zip(names, levels, blocks, strict=True)
    )
    draw_count = record.get("draw_count", 1)
    is_valid = values.shape == (len(names), len(weights)) and weights.ndim == 1 and weights.min() >= 0
    for variable, column in zip(variables, values, strict=True):
        if variable.levels is not None:
            is_valid = is_valid and np.isin(column[~np.isnan(column)], range(len(variable.levels))).all()
            column[np.isnan(column)] = MISSING_CODE
    if not (is_valid and type(draw_count) is int and draw_count > 0) or np.isinf(values).any():
        raise ValueError("its values, levels and weights are inconsistent")  # the kernels do not check bounds
    return Dataset(variables, tuple(values), weights, draw_count)
