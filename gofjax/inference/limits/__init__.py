"""Searches for a signal: CLs, upper limits, Feldman-Cousins intervals and significance."""
