import gofjax as gj
from bench.scripts import data

tests = []
for sample in data.samples():
    fit = gj.fit_distribution("gamma", sample)
    tests.append(gj.gof(fit, n_resamples=9999))
    print(fit, tests[-1], sep="\n")
data.answer([test.statistic for test in tests], [test.pvalue for test in tests])
