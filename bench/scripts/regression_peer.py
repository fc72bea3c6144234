import pandas as pd
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm

from bench.scripts import data

fit = ols("response ~ dose * group", pd.DataFrame(data.columns())).fit()
print(fit.summary())
table = anova_lm(fit, typ=2)
print(table)
data.answer(sorted(fit.params), sorted(fit.bse), sorted(table["F"].dropna()))
