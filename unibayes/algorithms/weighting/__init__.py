"""What importance sampling, rejection sampling and SMC share."""
