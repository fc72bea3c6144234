"""Turning what users pass into arrays and names, and refusing what cannot be used."""
