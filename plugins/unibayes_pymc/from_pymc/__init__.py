"""Import a PyMC or a Bambi model. `model.py` declares the variables, and is the place to start."""
