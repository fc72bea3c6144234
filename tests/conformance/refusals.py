"""Which cells refuse, and in what words. Every other cell must answer."""

from tests.conformance.cases import CASES


def having(feature):
    return {name for name, case in CASES.items() if feature in case.has.split()}


ALL, WEIGHTED = set(CASES), {"weighted counts", "weighted events"}
REGRESSIONS, CURVES = having("regression"), having("residuals")
OF_A_LIKELIHOOD = """one_step information expected_information profile region scan sampling
ratio_test score_test bayes_factor upper_limit signal_tests parametric limits planning
simple_hypotheses interval_inverts_the_test"""
OF_ROWS = "robust comparisons cases jackknife"
ASYMPTOTIC_LIMITS, PLANS = "upper_limit signal_tests", "planning simple_hypotheses"

# The analyses, the cases, and words of the refusal. The first row that applies is the one.
FORETOLD = [
    (PLANS, {"weighted events"}, "needs size="),
    ("anova_is_the_ratio_test", WEIGHTED, "weighted events have neither"),
    (OF_A_LIKELIHOOD, WEIGHTED, "weighted events have neither"),
    ("minimum_chi2", WEIGHTED, "Weighted events can be fitted only"),
    ("distance", WEIGHTED, "Weighted events have only"),
    (f"sampling bayes_factor parametric limits {PLANS}", {"quasi"}, "A quasi family"),
    (ASYMPTOTIC_LIMITS, {"quasi"}, "outside its bounds"),  # the analysis wants a positive value
    (f"{OF_ROWS} parametric distance goodness_of_fit", {"sufficient"}, "sufficient statistics"),
    (OF_ROWS, {"summed density"}, "returns a single term"),
    (f"expected_information parametric {PLANS}", {"summed density"}, "cannot draw them"),
    (f"moments {ASYMPTOTIC_LIMITS}", {"censored"}, "how the censoring came about"),
    (ASYMPTOTIC_LIMITS, ALL - having("expected"), "needs an Asimov data set"),
    ("cases", {"correlated"}, "full covariance are not independent"),
    ("jackknife", ALL - having("rows"), "needs independent rows"),
    ("moments", ALL - having("moments") - having("whole"), 'method="moments" is for'),
    (
        "minimum_chi2",
        {"sample", "discrete", "censored", "extended", "two variables", "lifetimes"}
        | {"density", "summed density"},
        "needs counts in cells",
    ),
    ("goodness_of_fit", {"density", "summed density", "lifetimes"}, "has no cells"),
    ("goodness_of_fit", {"quasi", "unknown sigma", "linear"}, "estimated from the residuals"),
    ("distance", REGRESSIONS, "need exact, continuous responses"),
    ("distance", ALL - having("cdf"), "need raw values"),
    ("distribution_plots", ALL - having("cdf") - {"extended", "weighted events"}, "raw values"),
    ("regression anova_is_the_ratio_test", ALL - REGRESSIONS - {"linear"}, "must come from gj.ols"),
    ("any_family", CURVES, "not a table"),
    ("wild", ALL - CURVES, "needs residuals"),
    ("influence any_family", ALL - CURVES - REGRESSIONS, "needs residuals"),
    ("prediction", ALL - CURVES - REGRESSIONS, "Only a curve or a regression predicts"),
    ("calibration", ALL - {"logistic"}, 'for the "binomial" family'),
    ("nuisances", ALL - having("constraints"), "No free parameter has a constraint"),
    ("yields", ALL - having("samples"), "samples in channels"),
]

# For each thing that a form can lose, the words in which an analysis that uses it may refuse.
FOR_A_LOSS = {
    "host": ["needs to see the values"],
    "sole": [
        "for one data set",
        "needs counts in cells",
        "needs residuals",
        "Only a curve or a regression predicts",
        "a fit to raw values",
        'for the "binomial" family',
        "samples in channels",
    ],
    "one_regression": ["needs residuals", "must come from gj.ols"],
    "cdf": ["raw values"],
    "residuals": ["needs residuals"],
    "no_data": [],
    "batch": ["has masked values"],
}
# Cells that refuse in one form alone.
IN_ONE_FORM = {("summed density", "idle bound", "limits"): "needs an Asimov data set"}


def foretold(case, analysis):
    """The words of the refusal for a model as it stands, or None if it must answer."""
    for analyses, cases, words in FORETOLD:
        if analysis in analyses.split() and case in cases:
            return words
    return None
