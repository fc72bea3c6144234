"""Planning an experiment: power, sample size and studies of estimators."""
