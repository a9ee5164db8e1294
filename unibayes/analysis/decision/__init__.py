"""From a fit to a conclusion: estimates, intervals and the choice of an action."""
