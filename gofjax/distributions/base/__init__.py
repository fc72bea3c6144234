"""What a family is, and the numerical defaults that any family gets."""
