"""Every constant that converts a count of operations into a time.

Times here are *deterministic*: seconds on a reference machine with two cores, computed from counts and never
measured. Decisions based on them are reproducible. The thread count enters only through `speedup`, where a
deterministic time is compared with a wall-clock limit.
"""

from dataclasses import dataclass

_REFERENCE_THREADS = 2


@dataclass(frozen=True)
class CostModel:
    """Each `_time` field is the deterministic time of one unit of work."""

    threads: int = _REFERENCE_THREADS
    serial_fraction: float = 0.1

    # Scoring, for each set unless the name gives another unit.
    stored_set_time: float = 1e-7
    function_set_time: float = 1e-5
    gaussian_set_time: float = 3e-7
    gaussian_subset_time: float = 1.5e-8
    """In a table of all 2^n sets."""
    determinant_entry_time: float = 3e-10
    """To add a dimension to a set of D dimensions, for each of its D² entries."""
    mixed_set_time: float = 4e-7
    mixed_row_time: float = 1e-9
    count_set_time: float = 2.5e-8
    count_item_time: float = 6e-10
    bitset_cell_time: float = 2e-8
    bitset_bit_time: float = 1e-12

    # Scans of parent sets.
    table_scan_member_time: float = 5e-9
    scan_node_time: float = 2.5e-8
    scan_row_time: float = 2.5e-10
    scan_vector_time: float = 1e-10
    scan_cell_time: float = 5e-9
    scan_child_time: float = 5e-9
    scan_term_time: float = 1e-10
    regression_candidate_time: float = 3e-8
    regression_product_time: float = 1e-10

    # Screening.
    bn_set_time: float = 4e-8
    pricing_pair_time: float = 6e-4
    """For each ordered pair of variables, to find the multipliers of the cluster bound."""
    min_pricing_time: float = 0.8
    reward_slowdown: float = 10
    """With many required edges: a Bayesian network collects their rewards at no cost, so its bound is weak."""
    surviving_set_time: float = 1.3e-5
    """For each set that survives screening, including the candidates that were rejected."""

    # The upper bound of a Gaussian score, for a covariance of dimension d.
    eigendecomposition_time: float = 3e-10
    cholesky_time: float = 2e-11
    """Both times d³."""
    offset_search_time: float = 2.5e-5
    """Times d², since sorting the pairs dominates wherever the search is affordable."""

    # The lattice LP.
    lp_vector_time: float = 2.5e-8
    lp_dual_value_time: float = 1e-7
    """For each candidate set and root, over a typical solve."""
    lp_round_count: int = 20
    """In a typical solve."""
    recombination_dual_value_time: float = 2.5e-6

    # Dynamic programs.
    dp_split_time: float = 2e-11
    dp_state_time: float = 2e-9
    sparse_set_time: float = 1e-7
    """For each of the 2^n sets, in all tables of the sparse dynamic program."""
    sparse_search_time: float = 1.0
    """For its passes, on a problem that the LP would also solve."""
    sparse_operation_time: float = 3.5e-8
    """For a node of a parent set search, a pair of states, or a block of an index."""
    sparse_candidate_time: float = 3e-7
    posterior_split_time: float = 7e-10
    posterior_state_time: float = 1.2e-7

    # Naming and writing a sampled graph.
    output_graph_time: float = 8e-6
    output_edge_time: float = 6e-7

    # Local search, whose kernels count their work in nanoseconds of one core.
    work_per_second: float = 3.3e9
    task_work: int = 400_000
    python_callback_work: int = 200_000

    @property
    def speedup(self) -> float:
        """The deterministic time that `threads` threads complete in one second, by Amdahl's law."""
        serial, parallel = self.serial_fraction, 1 - self.serial_fraction
        return (serial + parallel / _REFERENCE_THREADS) / (serial + parallel / self.threads)


COSTS = CostModel()
"""The reference machine, for the code that counts its own work."""
