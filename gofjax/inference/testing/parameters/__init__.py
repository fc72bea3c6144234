"""Likelihood-ratio, score and Wald tests of parameters."""
