"""Regression by formula: least squares, generalised linear models, and their own analyses."""
