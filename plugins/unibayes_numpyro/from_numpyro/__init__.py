"""Import a NumPyro model. `model.py` declares the sites, and is the place to start."""
