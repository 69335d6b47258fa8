"""The hash function for sets. The hash tables store full keys, so a collision only costs time."""

from cmsl.runtime.jit import inline

_MULTIPLIER = 0x2545F4914F6CDD1D


@inline
def hash_mask(mask: int, slot_count: int) -> int:
    """Return the slot of `mask` in a table of `slot_count` slots, which must be a power of two."""
    return (mask * _MULTIPLIER >> 32) & (slot_count - 1)
