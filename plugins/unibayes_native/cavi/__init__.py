"""Coordinate ascent variational inference."""
