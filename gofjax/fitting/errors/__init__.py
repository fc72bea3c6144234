"""The covariance of an estimate, from the information or from its clusters."""
