"""The profile likelihood: fits with something held, their ratio, and its level sets."""
