"""Traced programs as graphs, what is known of their primitives, and the passes over them."""
