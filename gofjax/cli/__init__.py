"""The `gofjax` command. `main` declares its options, and imports nothing that starts JAX."""
