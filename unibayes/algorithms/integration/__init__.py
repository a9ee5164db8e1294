"""Integrals and expectations of a user's function."""
