import numpy as np
import pytest

from cmsl.structures import sets
from cmsl.structures.family import Family
from cmsl.structures.graphs import unpack_mask
from tests.support import list_masks


@pytest.mark.parametrize(("n", "max_size"), [(1, 1), (5, 1), (6, 3), (7, 7)])
def test_colex_order_is_mask_order(n, max_size):
    expected = [tuple(unpack_mask(mask)) for mask in list_masks(n, max_size)]
    for start in range(len(expected)):
        batch = sets.unrank_range(n, max_size, start, len(expected))
        assert sets.unpack(batch) == expected[start:]
        assert sets.rank_sets(batch, n, max_size).tolist() == list(range(start, len(expected)))


def test_family_links_each_set_to_its_subsets_past_64_variables():
    family = Family.from_table(70, 3, np.zeros(sets.count_sets(70, 3)))
    member_lists = sets.unpack(family.members)
    for vertex, lower, upper in list(zip(*family.list_parent_choices(), strict=True))[::97]:
        assert sorted([*member_lists[lower], vertex]) == list(member_lists[upper])


def test_interior_and_closure():
    family = Family.from_table(4, 4, np.zeros(16))
    assert family.masks[family.compute_closure(family.masks == 0b0111)].tolist() == list(range(9))
    assert family.masks[~family.compute_interior(family.masks != 0b0011)].tolist() == [3, 7, 11, 15]
    assert family.masks[family.is_complete_in([(0, 1), (2, 1)])].tolist() == [0, 1, 2, 3, 4, 6, 8]
