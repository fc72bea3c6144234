"""A small compiler: it traces JAX functions, and runs them with NumPy or compiles them by XLA."""
