"""Maximum likelihood, with random effects integrated out."""
