"""The built-in families, by the kind of their support."""
