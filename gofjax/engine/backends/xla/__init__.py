"""The XLA back end: `jit` for one call, and for a batch a kernel that keeps its lanes busy."""
