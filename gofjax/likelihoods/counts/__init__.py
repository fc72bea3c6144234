"""Counts in cells: Poisson, multinomial, histograms and templates."""
