"""Changes to a model. Each gives a new model, and a way to restore the draws: see `rewrite.py`."""
