"""The bootstrap and the jackknife, of a fit or of a statistic, and their intervals."""
