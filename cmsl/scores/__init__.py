"""Set functions s(A). The score of a chordal graph is the sum over its cliques minus the sum over its separators."""
