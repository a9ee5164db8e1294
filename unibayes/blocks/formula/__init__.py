"""A regression from a formula, in the notation of lme4 and brms.

parsing.py reads the text once. For each table, table.py takes the columns, transforms.py computes
the variables, predictor.py sums the terms, and families.py and outcome.py declare the outcome.
"""
