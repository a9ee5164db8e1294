"""Fitting a model, and questions about it that need no sampler."""
