"""The NumPy back end: an interpreter, which starts at once where XLA takes seconds to compile.

Every value has one more axis than its type says, the last, for lanes: the replicates that run side
by side. It has length 1 where the lanes share the value, so NumPy's broadcasting does the batching.
"""
