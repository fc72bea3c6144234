"""Analyses of a `Fit`. Each asks the model for capabilities, and never which kind it is."""
