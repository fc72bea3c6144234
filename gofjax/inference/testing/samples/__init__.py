"""Permutation tests of whether samples differ."""
