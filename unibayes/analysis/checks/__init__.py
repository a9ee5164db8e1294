"""Checks of fits, methods and procedures."""
