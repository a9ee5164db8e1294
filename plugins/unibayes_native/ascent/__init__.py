"""Climb a log density from many starts, for the search for modes."""
