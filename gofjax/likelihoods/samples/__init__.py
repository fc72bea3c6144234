"""Independent values from one family: exact, censored, or known by their sums."""
