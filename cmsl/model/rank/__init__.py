"""The model of `rank-bic`: each variable's own margin, and a Gaussian dependence of their blocks on the graph."""
