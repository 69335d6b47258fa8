"""The lattice LP: an upper bound that usually equals the optimum, and safe screening by it.

An *arc* leads from a set P to P + v, and stands for the parent set choice (v, P). For every root, each vertex has a
distribution over its arcs, and all roots must agree on each set's count as a clique minus its count as a separator.
`iteration` solves that on a small `working` family, and `dual` extends the result to a bound on the full family.
Soundness depends only on `dual`. `program` combines them in one object, which `solver` runs for a search.
"""
