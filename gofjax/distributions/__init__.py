"""Families of distributions: the catalogue, and the ways to make new families from others."""
