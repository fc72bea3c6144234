"""From a statistic to a p-value: by a table, a corrected table or toys."""
