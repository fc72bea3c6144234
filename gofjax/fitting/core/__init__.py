"""The `Fit`, the pure function that makes it, and what every analysis asks of it."""
