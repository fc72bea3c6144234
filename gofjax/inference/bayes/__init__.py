"""Posterior draws and Bayes factors."""
