import pandas as pd
from scipy.stats import chi2
from statsmodels.formula.api import logit

from bench.scripts import data

TERMS = ["dose", "age", "group"]
frame = pd.DataFrame(data.outcomes())
fit = logit(f"cured ~ {' + '.join(TERMS)}", frame).fit(disp=0)
print(fit.summary())
rows = {}
for term in TERMS:
    others = " + ".join(other for other in TERMS if other != term)
    null = logit(f"cured ~ {others}", frame).fit(disp=0)
    df, statistic = fit.df_model - null.df_model, 2 * (fit.llf - null.llf)
    rows[term] = {"df": df, "statistic": statistic, "pvalue": chi2.sf(statistic, df)}
table = pd.DataFrame(rows).T
print(table)
data.answer(sorted(fit.params), sorted(fit.bse), sorted(table["statistic"]))
