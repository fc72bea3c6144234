"""Analyses that only a regression has: its tables, its test of fit and its predictions."""
