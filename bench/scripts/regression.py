import pandas as pd

import gofjax as gj
from bench.scripts import data

fit = gj.ols("response ~ dose * group", pd.DataFrame(data.columns()))
print(fit)
table = gj.anova(fit, type=2)
print(table)
data.answer(sorted(fit.theta), sorted(fit.flat_stderr), sorted(table["F"].dropna()))
