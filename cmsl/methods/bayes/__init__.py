"""The optimal Bayesian network: an upper bound, a safe screening rule, and an initial graph for local search."""
