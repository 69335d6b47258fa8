"""Analyses that build on the solver: edge losses, posteriors, independence tests and predictors."""
