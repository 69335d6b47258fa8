"""Bounds over supersets, which prove that no parent set of any size has a gain above a threshold.

No proof can skip a large set without a bound, since a parity among its members is visible in none of its subsets.
But the score itself can bound the gains of all supersets of a parent set, which prunes the search there.
"""
