"""From a likelihood and data to a `Fit`."""
