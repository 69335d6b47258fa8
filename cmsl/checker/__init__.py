"""Check a certificate that no feasible graph scores above a claim. docs/certificates.md has the format.

This package shares no code with the solvers. It takes the rows and the options from an `Instance`, scores the sets
itself in floating point, rounds each once to integer units, and does everything else in exact integers. No number
in a certificate is trusted: whatever it contains, an accepted claim is true. The float64 error of every score is
bounded as well, and the claim is lowered by the sum of those bounds over a graph.

A chordal graph's value is the sum of value(P + v) − value(P) along a perfect ordering, and any complete set can
come first in one. A *counterexample* is a graph with a value above the claim. The checker keeps a *subproblem*: a
family that contains the complete sets of all its counterexamples. A proof step bounds those graphs, or shrinks the
subproblem.
"""

from cmsl.checker.certificate import FORMAT, FORMAT_VERSION, RoundingError, check_certificate, describe_problem

__all__ = ["FORMAT", "FORMAT_VERSION", "RoundingError", "check_certificate", "describe_problem"]
