"""Empirical Bayes, or type-II maximum likelihood."""
