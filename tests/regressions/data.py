"""The classic regressions that R's answers are for, each fitted once."""

import functools

import gofjax as gj
from tests.reference import table

BIRTH, QUINE = "low ~ age + lwt + race + smoke + ht + ui", "days ~ ethnicity + sex + age + learner"
ARTICLES = "articles ~ sex + married + children + prestige + mentor"
CALLS = {
    "birth_weight_logistic": ("birth_weight", BIRTH, "binomial", {}),
    "menarche_probit": (
        "menarche",
        "reached ~ age",
        "binomial",
        {"link": "probit", "trials": "girls"},
    ),
    "menarche_cloglog": (
        "menarche",
        "reached ~ age",
        "binomial",
        {"link": "cloglog", "trials": "girls"},
    ),
    "insurance_poisson": (
        "insurance",
        "claims ~ district + car + age",
        "poisson",
        {"exposure": "holders"},
    ),
    "quine_poisson": ("quine", QUINE, "poisson", {}),
    "quine_quasi": ("quine", QUINE, "quasipoisson", {}),
    "quine_negative_binomial": ("quine", QUINE, "negative_binomial", {}),
    "trees_gamma": ("trees", "volume ~ log(girth) + log(height)", "gamma", {}),
    "biochemists_zero_inflated": (
        "biochemists",
        ARTICLES,
        "zero_inflated_poisson",
        {"formulas": {"zero": "mentor"}},
    ),
    "veteran_lognormal": ("veteran", "time ~ karno + celltype", "lognormal", {}),
    "veteran_weibull": ("veteran", "time ~ karno", "weibull", {}),
    "fans_weibull": ("fans", "hours ~ 1", "weibull", {}),
}


@functools.cache
def classic(name):
    data, formula, family, options = CALLS[name]
    rows = table(data)
    censored = {"censored": rows.event == 0} if "event" in rows else {}
    return gj.glm(formula, rows, family, **options, **censored)
