"""The posterior predictive: carry a fit's draws over to new data."""
