"""Estimators other than maximum likelihood, and sandwich errors."""
