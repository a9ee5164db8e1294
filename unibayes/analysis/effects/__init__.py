"""What a predictor does, on the scale of the outcome."""
