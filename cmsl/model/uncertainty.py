"""Draws of parameters from their approximate posterior, for multiple imputation."""

from typing import Any, NamedTuple

import numpy as np

from cmsl.model.variables import read_finite_array
from cmsl.structures.dataset import Dataset


class TrainingCounts(NamedTuple):
    """The number of training samples, and for each variable the fraction of them in which it was observed."""

    sample_count: float
    observed_fractions: np.ndarray

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> TrainingCounts:
        counts = np.array([dataset.weights[~dataset.get_missing_mask(v)].sum() for v in range(len(dataset.variables))])
        return cls(dataset.sample_count, counts.clip(1) / dataset.weights.sum())

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> TrainingCounts:
        """Parse the fields of a model file. Raise `KeyError` or `ValueError` if they are invalid."""
        count = float(read_finite_array(record["sample_count"], (), "sample_count"))
        fractions = read_finite_array(record["observed_fractions"], (len(record["variables"]),), "observed_fractions")
        if not (count > 0 and 0 < fractions.min() <= fractions.max() <= 1):
            raise ValueError("sample_count must be > 0, and observed_fractions in (0, 1]")
        return cls(count, fractions)

    def to_record(self) -> dict[str, Any]:
        return {"sample_count": self.sample_count, "observed_fractions": self.observed_fractions.tolist()}

    def compute_pair_counts(self, variables: np.ndarray) -> np.ndarray:
        """Return the samples that have both of two `variables`, as if values were missing independently."""
        fractions = self.observed_fractions[variables]
        return self.sample_count * fractions[:, None] * np.where(variables[:, None] == variables, 1, fractions)


def draw_covariance_root(
    covariance: np.ndarray, pair_counts: np.ndarray, rng: np.random.Generator, preserves_mean: bool = True
) -> np.ndarray:
    """Return a root R of an inverse Wishart draw R R′, by Bartlett's decomposition with a count for each entry.

    With `preserves_mean` the draws average `covariance`. Otherwise they also undo its overfitting, like the posterior
    under a flat prior.
    """
    noise_variances = np.tril(1 / pair_counts, -1)
    bartlett, counts = rng.standard_normal(covariance.shape) * np.sqrt(noise_variances), pair_counts.diagonal()
    degrees = 2 + counts * (1 + preserves_mean * noise_variances.sum(axis=1))
    np.fill_diagonal(bartlett, np.sqrt(rng.chisquare(degrees) / counts))
    return np.linalg.cholesky(covariance) @ np.linalg.inv(bartlett)
