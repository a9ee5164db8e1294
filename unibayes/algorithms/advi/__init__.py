"""Automatic differentiation variational inference."""
