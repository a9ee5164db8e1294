"""Closed forms, found in a model's graph: conjugate pairs, Gaussian systems and finite sums.

`Continuous` and `Discrete` are full conditionals, whose parameters are expressions in the other
latents. `conjugate`, `marginalize` and Gibbs sampling are built on them.
"""
