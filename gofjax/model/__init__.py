"""A likelihood bound to data: `Model`, `Problem`, their parameters and their observations."""
