"""Large jobs, each through gofjax's defaults and as a JAX user would write it by hand."""
