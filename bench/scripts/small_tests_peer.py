import numpy as np
from scipy import stats

from bench.scripts import data

draws = stats.bootstrap((data.waits(),), np.median, rng=0)
print(draws.confidence_interval, draws.standard_error)
test = stats.chi2_contingency(data.TABLE, correction=False, method=stats.MonteCarloMethod(rng=0))
print(test)
data.answer(draws.standard_error, test.statistic, test.pvalue)
