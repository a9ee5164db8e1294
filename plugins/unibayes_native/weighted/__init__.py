"""Importance sampling, rejection sampling and sequential Monte Carlo."""
