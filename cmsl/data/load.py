"""The entry points of the data layer: `load` for training data, and `read_columns` for new rows."""

import os
from collections.abc import Sequence
from copy import replace
from typing import Any, Unpack

from cmsl.data.column import Column, format_count, format_names
from cmsl.data.description import describe_blocks, describe_dataset
from cmsl.data.interpret import build_dataset, select_variables
from cmsl.data.jkl import read_local_scores
from cmsl.data.keywords import OPTION_SPECS, LoadKeywords, Scope, Source, get_keywords
from cmsl.data.options import Options
from cmsl.data.read import read_raw_table
from cmsl.data.score_files import read_set_scores
from cmsl.data.score_selection import apply_blocks, choose_score
from cmsl.data.source import SourceFile
from cmsl.data.weights import apply_declared_weights
from cmsl.errors import InputError, format_option
from cmsl.instance import Instance
from cmsl.scores.base import DataScore
from cmsl.scores.function import FunctionScore
from cmsl.scores.rank import RankBIC
from cmsl.scores.registry import build_score, get_score_keywords
from cmsl.structures.dataset import Dataset


def load(source: Source, **options: Unpack[LoadKeywords]) -> Instance:
    """Return the instance for a path, "-", "example:NAME", a DataFrame, an array, a `Dataset` or an `Instance`.

    The options are those of the command line, with underscores. `require` and `forbid` are lists of pairs of names.
    `score` may be a function of a frozenset of names, and `source` may then be the list of names.
    For an `Instance`, the score and graph options override its own. Ambiguous input raises an `InputError`.

    >>> load("example:zoo", columns=["hair", "milk"], score="bic").names
    ('hair', 'milk')
    """
    parsed = Options.from_keywords(options)
    opened = SourceFile.from_path(source, parsed.input_format) if isinstance(source, str | os.PathLike) else source
    if isinstance(opened, Instance):
        instance = _from_instance(opened, parsed)
    elif isinstance(opened, SourceFile) and opened.format in ("score", "jkl"):
        instance = _from_score_file(opened, parsed)
    elif callable(parsed.score):
        instance = _from_function(opened, parsed)
    else:
        instance = _from_table(opened, parsed)
    recorded = {**parsed.to_keywords(), **instance.options, **parsed.to_keywords(~(Scope.CHOICES | Scope.NOTATION))}
    if callable(parsed.score):
        recorded["score"] = FunctionScore.name  # a function cannot be stored, and `load` rejects this name
    field_names = {"require": "required", "forbid": "forbidden"}
    constraints = {field_names.get(name, name): value for name, value in parsed.to_keywords(Scope.GRAPH).items()}
    instance = replace(instance, options=recorded, **constraints)
    if instance.score.name != RankBIC.name and (
        names := set(recorded.get("censored") or ()) & set(instance.continuous)
    ):
        raise InputError(
            f"the limits such as <0.5 in {format_names(sorted(names))} have a rank but no value, which the score "
            f"{instance.score.name} needs; give {format_option('score', RankBIC.name)} or {format_option('bins', 3)}"
        )
    if isinstance(instance.score, DataScore) and instance.score.validates_on_load:
        instance.score.check_clique_limit(instance.clique_limit)
    return instance


load.__doc__ = f"{load.__doc__}\nOptions:\n" + "".join(
    f"    {name}: {spec.help}\n" for name, spec in OPTION_SPECS.items() if spec.help
)


def read_columns(source: Any, **options: Any) -> dict[str, Column]:
    """Return the columns of `source` by name. It reads like `load`, but infers no types and keeps suspect rows."""
    parsed = Options.from_keywords(options)
    parsed.reject_options(~(Scope.READING | Scope.RELEASE | Scope.NOTATION), "new rows")
    raw_table = read_raw_table(source, parsed, is_training=False)
    raw_table.raise_on_errors()
    return {column.name: column for column in raw_table.columns}


def _from_table(source: Any, options: Options) -> Instance:
    if isinstance(source, Dataset):
        options.reject_options(Scope.READING | Scope.INTERPRETATION, "a table that is already coded")
        has_selection = options.to_keywords(Scope.SELECTION)
        return _from_dataset(
            source.select(select_variables(source.names, options)) if has_selection else source, options
        )
    raw_table = read_raw_table(source, options, is_training=True)
    options = apply_declared_weights(raw_table, options)
    dataset, notes = build_dataset(raw_table, options)
    used_names = {*dataset.names, *options.to_keywords(Scope.WEIGHTS).values()}
    formatted = [column for column in raw_table.columns if column.unit is not None and column.name in used_names]
    options = replace(
        options,
        units={column.name: column.unit for column in formatted} or None,
        censored=[column.name for column in formatted if column.is_censored] or None,
    )
    stated_names = {
        column.name
        for column in raw_table.columns
        if options.get_column_type(column.name) or column.is_declared_continuous or column.declared_order == "ordinal"
    }
    options = choose_score(dataset, options, stated_names)
    if any(options.blocks.get(dataset.variables[v].name) == "indicator" for v in dataset.continuous):
        dataset, notes = build_dataset(raw_table, options)
    return _from_dataset(dataset, options, notes)


def _from_dataset(dataset: Dataset, options: Options, notes: Sequence[str] = ()) -> Instance:
    options = choose_score(
        dataset, options, {variable.name for variable in dataset.variables if variable.is_continuous}
    )
    dataset = apply_blocks(dataset, options) if options.score == RankBIC.name else dataset
    score = build_score(dataset, **options.to_keywords(Scope.SCORING))
    parts = [describe_dataset(dataset), *(describe_blocks(score) if isinstance(score, RankBIC) else ()), *notes]
    choices = options.to_keywords(Scope.SCORE | Scope.CHOICES | Scope.WEIGHTS | Scope.NOTATION)
    return Instance(dataset.names, score, description="; ".join(parts), options=choices)


def _from_score_file(file: SourceFile, options: Options) -> Instance:
    ignored = (Scope.READING | Scope.INTERPRETATION | Scope.SCORING) & ~(Scope.FORMAT | Scope.ENCODING)
    options.reject_options(ignored, "a score file")
    text = file.decode_text(options.encoding)
    if file.format == "jkl":
        names, score = read_local_scores(text, options.max_clique_size)
    else:
        score = read_set_scores(text)
        names = tuple(map(str, range(score.n)))
    description = f"scores of {format_count(score.n, 'variable')}, in sets of up to {score.max_size}"
    instance, variables = Instance(names, score, description=description), select_variables(names, options)
    return instance if variables == list(range(score.n)) else instance.select(variables)


def _from_function(source: Any, options: Options) -> Instance:
    options.reject_options(Scope.INTERPRETATION | Scope.HYPERPARAMETER, "a score function")
    if isinstance(source, Dataset):
        names = list(source.names)
    elif isinstance(source, list | tuple) and all(isinstance(name, str) for name in source):
        names = list(source)
    else:
        raw_table = read_raw_table(source, options, is_training=True)
        raw_table.raise_on_errors()
        names = [column.name for column in raw_table.columns]
    names = [names[v] for v in select_variables(names, options)] if options.columns or options.exclude else names
    description = f"a function of {format_count(len(names), 'variable')}"
    return Instance(tuple(names), FunctionScore(names, options.score), description=description)


def _from_instance(instance: Instance, options: Options) -> Instance:
    options.reject_options(Scope.READING | Scope.INTERPRETATION | Scope.SELECTION, "an instance, which is already read")
    if not (scoring := options.to_keywords(Scope.SCORING)):
        return instance
    recorded = {name: value for name, value in instance.options.items() if name not in get_keywords(Scope.SCORING)}
    if callable(options.score):
        return replace(instance, score=_from_function(instance.names, options).score, options=recorded)
    if instance.score.data is None:
        raise InputError("the instance has no rows, so its score cannot be changed")
    is_ranked = instance.score.name == RankBIC.name  # a hyperparameter then selects the conjugate score
    if options.score in (None, instance.score.name) and not is_ranked:
        scoring = get_score_keywords(instance.score) | scoring
    if is_ranked != (options.score == RankBIC.name):  # the blocks of one kind of score do not suit the other
        recorded = {name: value for name, value in recorded.items() if name not in get_keywords(Scope.CHOICES)}
    choices = {name: recorded.get(name) for name in get_keywords(Scope.CHOICES)} | options.to_keywords(Scope.CHOICES)
    rescored = _from_dataset(instance.score.data, Options.from_keywords(choices | scoring))
    description = instance.description if is_ranked == (options.score == RankBIC.name) else rescored.description
    return replace(
        instance, score=rescored.score, description=description, options={**recorded, **scoring, **rescored.options}
    )
