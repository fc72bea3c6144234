"""Hypothesis tests, with a folder for each family of them."""
