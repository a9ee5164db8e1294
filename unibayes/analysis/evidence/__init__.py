"""Evidence, Bayes factors and BIC."""
