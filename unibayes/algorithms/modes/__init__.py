"""Find the modes of a density, and weigh them by mass."""
