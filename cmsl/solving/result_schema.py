"""The type of every field of a result file."""

import json
import sys
from dataclasses import dataclass
from typing import Any

FORMAT = "cmsl-result"


@dataclass(frozen=True)
class Nullable:
    """The schema of a value that is null or matches `schema`."""

    schema: Any


_NAMES = [str]
_EDGE = (str, str)
_LOSS_STATUSES = {"optimal", "feasible", "impossible", "unsolved"}
_LOSSES = [{"edge": _EDGE, "status": _LOSS_STATUSES, "loss": Nullable(float), "at_least": Nullable(float)}]
_FIRMNESS = {"present": _LOSSES, "absent": _LOSSES, "absent_proven": bool, "stopped": Nullable(str), "solves": int}
_BOOTSTRAP = {"replicates": int, "proven": int, "frequencies": [{"edge": _EDGE, "frequency": float}]}

RESULT_SCHEMA: dict[str, Any] = {
    "format": str,
    "format_version": int,
    "status": {"optimal", "feasible"},
    "score": float,
    "upper_bound": Nullable(float),
    "gap": Nullable(float),
    "score_name": str,
    "max_clique_size": Nullable(int),
    "proven_clique_size": Nullable(int),
    "stopped": Nullable(str),
    "variables": _NAMES,
    "continuous": _NAMES,
    "edges": [_EDGE],
    "cliques": [_NAMES],
    "separators": [_NAMES],
    "junction_tree": [(int, int)],
    "strengths": [{"edge": _EDGE}],
    "top": [{"score": float, "edges": [_EDGE]}],
    "top_proven": bool,
    "firmness": Nullable(_FIRMNESS),
    "completion": Nullable({"seed": int, "graphs": [[_EDGE]], "upper_bound": Nullable(float), "proven": bool}),
    "read": str,
    "options": dict,
    "backend": str,
    "presolve": str,
    "seconds": dict,
    "improvements": [(float, float)],
    "counters": dict,
    "notes": [str],
}
"""A type matches its instances, a set its elements, `[item]` a list, a tuple a list of that length, and a
dictionary an object with at least those keys. `float` matches any finite number, and `int` one >= 0."""


def validate_result_fields(record: dict[str, Any]) -> None:
    """Raise a `ValueError` that names the first invalid value. Any top-level field may be absent."""
    for name, schema in RESULT_SCHEMA.items():
        if name in record:
            _validate_value(record[name], schema, name)
    if bootstrap := (record.get("firmness") or {}).get("bootstrap"):
        _validate_value(bootstrap, _BOOTSTRAP, "firmness.bootstrap")
    for name in ("seconds", "counters"):
        _validate_value(record.get(name, {}), dict.fromkeys(record.get(name, ()), float), name)
    for index, strength in enumerate(record.get("strengths", ())):
        _validate_value(strength, dict.fromkeys(strength.keys() - {"edge"}, float), f"strengths[{index}]")


def _validate_value(value: Any, schema: Any, path: str) -> None:
    def require_type(is_valid: bool, expected: str) -> None:
        if not is_valid:
            raise ValueError(f"{path!r} must be {expected}, got {json.dumps(value)[:60]}")

    match schema:
        case Nullable():
            if value is not None:
                _validate_value(value, schema.schema, path)
        case set():
            require_type(isinstance(value, str) and value in schema, f"one of {sorted(schema)}")
        case list():
            require_type(isinstance(value, list), "a list")
            for index, item in enumerate(value):
                _validate_value(item, schema[0], f"{path}[{index}]")
        case tuple():
            require_type(isinstance(value, list) and len(value) == len(schema), f"a list of {len(schema)}")
            for index, item in enumerate(value):
                _validate_value(item, schema[index], f"{path}[{index}]")
        case dict():
            is_valid = isinstance(value, dict) and schema.keys() <= value.keys()
            require_type(is_valid, f"an object with the keys {list(schema)}")
            for key in schema:
                _validate_value(value[key], schema[key], f"{path}.{key}")
        case _ if schema is float:
            require_type(type(value) in (int, float) and abs(value) <= sys.float_info.max, "a finite number")
        case _ if schema is int:
            require_type(type(value) is int and value >= 0, "an integer >= 0")
        case _:
            require_type(type(value) is schema, {str: "a string", bool: "a boolean", dict: "an object"}[schema])
