"""The model families, under the names that scores declare as their `model_family`."""

from typing import TYPE_CHECKING

from cmsl.model.conditional_gaussian.family import ConditionalGaussian
from cmsl.model.family import ModelFamily
from cmsl.model.rank.family import RankModel
from cmsl.model.strengths import Strength
from cmsl.structures.solution import Solution

if TYPE_CHECKING:
    from cmsl.scores.base import SetScore

MODEL_FAMILIES: dict[str, type[ModelFamily]] = {"conditional-gaussian": ConditionalGaussian, "rank": RankModel}


def find_model_family(score: SetScore) -> type[ModelFamily] | None:
    """Return the family that `score` declares, if any."""
    from cmsl.scores.registry import SCORES  # it imports Numba, which a saved model must not need

    name = SCORES[score.name].model_family if score.name in SCORES else None
    return MODEL_FAMILIES[name] if name else None


def compute_edge_strengths(score: SetScore, graph: Solution) -> tuple[Strength, ...]:
    """Return the strength of each edge of `graph`, or () if `score` declares no model family."""
    return family.compute_strengths(score, graph) if (family := find_model_family(score)) else ()
