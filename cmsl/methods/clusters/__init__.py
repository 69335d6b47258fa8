"""The Bayesian-network bound through Lagrange multipliers on clusters, which needs no table of all sets.

In any ordering, the first member of a cluster K has no parent in K. So for any multipliers λ ≥ 0, and

    best_gains[v] ≥ gain(v, P) + Σ λ over the clusters that contain v and are disjoint from P,   for every P,

no graph has a value above Σ best_gains − Σ λ. `multipliers` optimizes λ on a pool of parent set choices.
`screening` scans all other choices to make `best_gains` valid, and generates the family that the `bound` keeps.
"""
