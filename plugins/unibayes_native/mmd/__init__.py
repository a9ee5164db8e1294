"""Minimum maximum-mean-discrepancy estimation."""
