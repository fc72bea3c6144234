"""A NumPy function for each primitive. Importing this package fills the tables in `operation`."""

from . import arrays, convolution, elementwise, indexing, keys, linalg  # noqa: F401
