"""Posterior edge probabilities over all allowed graphs, by the `exact` sum or by Markov `chains`."""
