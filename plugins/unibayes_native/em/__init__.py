"""Expectation-maximisation: what is hidden, the two steps, and the runs of them."""
