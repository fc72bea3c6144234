import pandas as pd

import gofjax as gj
from bench.scripts import data

fit = gj.glm("cured ~ dose + age + group", pd.DataFrame(data.outcomes()), "binomial")
print(gj.regression(fit))
table = gj.anova(fit)
print(table)
data.answer(sorted(fit.theta), sorted(fit.flat_stderr), sorted(table["statistic"]))
