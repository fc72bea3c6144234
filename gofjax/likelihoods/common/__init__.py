"""What likelihoods of several subjects share."""
