"""Confidence intervals and regions, for parameters and for functions of them."""
