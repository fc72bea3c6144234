"""Curves through measurements with Gaussian errors."""
