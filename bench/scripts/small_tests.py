import gofjax as gj
from bench.scripts import data

draws = gj.bootstrap_statistic("median", data.waits())
print(draws)
test = gj.contingency(data.TABLE, method="simulate", n_resamples=9999)
print(test)
data.answer(draws.flat_stderr, test.statistic, test.pvalue)
