"""Conditional independence tests: of one named pair, or of all pairs that a graph separates."""
