"""Extended likelihoods, in which the number of events is itself a Poisson count."""
