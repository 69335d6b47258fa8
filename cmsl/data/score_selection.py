"""Choose the default score and each variable's block, once. A result records the choice as its options."""

from collections.abc import Collection
from copy import replace

from cmsl.data.block_selection import choose_block_types
from cmsl.data.keywords import Scope
from cmsl.data.options import Options
from cmsl.data.ordering import are_unordered_codes, infer_label_orders
from cmsl.errors import InputError, format_option
from cmsl.scores.rank import RankBIC
from cmsl.scores.registry import get_conjugate_score_name
from cmsl.structures.dataset import BlockType, Dataset, Variable


def choose_score(dataset: Dataset, options: Options, stated_names: Collection[str]) -> Options:
    """Return `options` with `score`, `blocks` and `orders` set. The variables in `stated_names` are not codes."""
    allows_ranks = options.score == RankBIC.name or not options.to_keywords(Scope.SCORING)
    if options.bins and not options.score:  # bins prepare a table for a categorical score
        allows_ranks &= any(variable.is_ordered and variable.name in stated_names for variable in dataset.variables)
    if options.blocks is None:
        orders = infer_label_orders(dataset) if allows_ranks else {}
        blocks = _choose_blocks(_reorder_levels(dataset, orders), options, stated_names, allows_ranks)
        orders = {name: order for name, order in orders.items() if blocks[name] != "indicator"}
        options = replace(options, blocks=blocks, orders=orders or None)
    if options.score:
        return options
    ordered = [v for v in dataset.variables if options.blocks.get(v.name, v.block_type) != "indicator"]
    needs_ranks = dataset.draw_count > 1 and dataset.incomplete_mask.any()  # no other score takes both
    if allows_ranks and (ordered or needs_ranks):
        return replace(options, score=RankBIC.name)
    continuous_count = sum(variable.is_continuous for variable in ordered)
    return replace(options, score=get_conjugate_score_name(continuous_count, len(dataset.variables)))


def _choose_blocks(
    dataset: Dataset, options: Options, stated_names: Collection[str], allows_ranks: bool
) -> dict[str, BlockType]:
    """Without `allows_ranks`, only continuous variables are ordered, and the choice is which of them are codes."""
    ordered = [v for v, variable in enumerate(dataset.variables) if variable.is_ordered]
    ordered = ordered if allows_ranks else dataset.continuous
    candidates = [v for v in ordered if dataset.variables[v].name not in stated_names]
    block_types: list[BlockType] = ["linear"] * len(dataset.variables)
    if options.score_column_types != "continuous" and (ordered if allows_ranks else candidates):
        if options.score != RankBIC.name and candidates == ordered and are_unordered_codes(dataset, candidates):
            ordered = []
        else:
            block_types = choose_block_types(dataset, candidates)
    blocks: dict[str, BlockType] = dict.fromkeys(dataset.names, "indicator")
    for v in ordered:
        blocks[dataset.variables[v].name] = (
            block_types[v] if allows_ranks or block_types[v] == "indicator" else "linear"
        )
    return blocks


def apply_blocks(dataset: Dataset, options: Options) -> Dataset:
    """Return `dataset` with the recorded `options.orders` and `options.blocks`. A column type overrides both."""

    def apply_block(variable: Variable) -> Variable:
        block, column_type = options.blocks.get(variable.name), options.get_column_type(variable.name)
        is_stated_order = variable.is_continuous or column_type == "ordinal"
        if block is None or column_type == "categorical" or (block == "indicator" and is_stated_order):
            return variable
        return replace(variable, block=block)

    orders = {name: order for name, order in (options.orders or {}).items() if not options.get_column_type(name)}
    dataset = _reorder_levels(dataset, orders)
    return replace(dataset, variables=tuple(map(apply_block, dataset.variables)))


def _reorder_levels(dataset: Dataset, orders: dict[str, list[str]]) -> Dataset:
    by_index = {
        v: orders[item.name] for v, item in enumerate(dataset.variables) if item.levels and orders.get(item.name)
    }
    for v, order in by_index.items():
        name, levels = dataset.variables[v].name, dataset.variables[v].levels or ()
        for label in set(levels).difference(order):
            raise InputError(
                f"column {name!r} has the label {label!r}, which its recorded order lacks; "
                f"give {format_option('ordinal', {name: [*order, label]})}, in the right order"
            )
    return dataset.sort_levels(by_index)
