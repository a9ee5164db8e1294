"""How much conclusions owe to the priors."""
