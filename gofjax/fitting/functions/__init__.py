"""The public fitting functions, and those that read a fit's derivatives and residuals."""
