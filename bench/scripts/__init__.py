"""Everyday jobs as whole scripts: `NAME.py` with gofjax, and `NAME_peer.py` without.

Each ends by printing the numbers that the two must agree on. `data.py` makes what both are given.
"""
