from scipy import stats

from bench.scripts import data

tests = []
for sample in data.samples():
    tests.append(stats.goodness_of_fit(stats.gamma, sample, known_params={"loc": 0}, rng=0))
    print(tests[-1].fit_result, tests[-1].pvalue)
data.answer([test.statistic for test in tests], [test.pvalue for test in tests])
