"""A regression from a formula, in the notation of lme4 and brms.

parsing.py reads the text once. For each table, table.py takes the columns, evaluation.py computes
the variables, predictor.py sums the terms, and regression.py declares the outcome.
"""
