"""Interval ends from replicates, by each method and by the default choice among them."""
