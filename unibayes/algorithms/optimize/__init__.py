"""Optimisation of a log density: MAP, maximum likelihood and Laplace's approximation."""
