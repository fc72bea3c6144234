"""The `Likelihood` interface, sums of likelihoods, and the model for a user's own."""
