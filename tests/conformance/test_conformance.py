"""Every likelihood, in every form, under every analysis: the same answer, or a foretold refusal."""

import functools
import inspect
import itertools
import re
import traceback
from pathlib import Path

import numpy as np
import pytest

import gofjax as gj
from tests.conformance import analyses
from tests.conformance.analyses import ANALYSES, on_host
from tests.conformance.cases import CASES
from tests.conformance.forms import FORMS
from tests.conformance.refusals import FOR_A_LOSS, IN_ONE_FORM, foretold

pytestmark = pytest.mark.filterwarnings("ignore::gofjax.GofjaxWarning")


class Refusal(str):
    pass


def words(text):
    return set(text.split())


def applies(case, form):
    has, form = words(CASES[case].has), FORMS[form]
    return words(form.needs) <= has and not words(form.unless) & has


def losses(form, analysis):
    return words(ANALYSES[analysis].uses) & words(FORMS[form].loses)


def must_answer(case, form, analysis):
    return not (allowed_words(case, form, analysis) or losses(form, analysis))


def allowed_words(case, form, analysis):
    lost = [said for loss in losses(form, analysis) for said in FOR_A_LOSS[loss]]
    own = [foretold(case, analysis), IN_ONE_FORM.get((case, form, analysis))]
    return lost + list(filter(None, own))


@functools.cache
def fitted(case, make):
    subject = make(CASES[case])
    return subject, subject.fit()


@functools.cache
def outcome(case, make, transform, analysis):
    """The figures, or a refusal: a sentence that the package itself raised on purpose."""
    (subject, fit), run = fitted(case, make), ANALYSES[analysis].run
    try:
        return on_host(run(subject, fit) if transform is None else transform(run, subject))
    except (ValueError, TypeError) as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        own = Path(gj.__file__).parent in Path(last.filename).parents
        if not (own and last.line.startswith("raise ") and str(error).endswith(".")):
            raise
        return Refusal(error)


def seeded_part(cells):
    """Cells that answer, picked at random until every case, form and analysis is in one."""
    answering = [cell for cell in cells if must_answer(*cell) and cell[1] != "alone"]
    np.random.default_rng(0).shuffle(answering)
    chosen, left = [], {*CASES, *FORMS, *ANALYSES} - {"alone"}
    while left:
        chosen.append(max(answering, key=lambda cell: len(left.intersection(cell))))
        assert left.intersection(chosen[-1]), f"no cell answers for {left}"
        left -= set(chosen[-1])
    return chosen


CELLS = [(c, f, a) for c, a, f in itertools.product(CASES, ANALYSES, FORMS) if applies(c, f)]
# The last two stand for all that a sum once forgot to pass on.
QUICK = {
    *seeded_part(CELLS),
    ("curve", "zero prior", "wild"),
    ("few counts", "beside", "ratio_test"),
}


def marked(cell):
    """Every pair of a case and an analysis is in CI as it stands, and a few in other forms."""
    longer = pytest.mark.slow if cell[1] == "alone" else pytest.mark.exhaustive
    return pytest.param(*cell, marks=[] if cell in QUICK else longer)


@pytest.mark.parametrize(("case", "form", "analysis"), list(map(marked, CELLS)))
def test_cell(case, form, analysis):
    how = FORMS[form]
    found = outcome(case, how.subject, how.transform, analysis)
    if isinstance(found, Refusal):
        assert any(said in found for said in allowed_words(case, form, analysis)), found
        return
    compared = found.keys() - words(how.changes)
    assert not (compared and foretold(case, analysis)), "it answers, though it was said to refuse"
    expected = outcome(case, how.reference, None, analysis)
    for name in compared:
        assert not isinstance(expected, Refusal), f"only this form answers: {expected}"
        (ours, error), (theirs, other) = (
            f[name] if isinstance(f[name], tuple) else (f[name], 0) for f in (found, expected)
        )
        assert name in ("chi2", "loglik") or np.isfinite(ours).all(), name
        np.testing.assert_allclose(
            ours, theirs, 1e-5, 1e-7 + 4.5 * np.hypot(error, other), True, name
        )


def test_no_case_refuses_an_analysis_whose_needs_it_meets():
    for (name, case), (title, analysis) in itertools.product(CASES.items(), ANALYSES.items()):
        assert not (words(analysis.needs) <= words(case.has) and foretold(name, title)), (
            name,
            title,
        )


def test_the_suite_has_every_public_analysis():
    public = (getattr(gj, name) for name in gj.__all__)
    of_a_fit = {
        function.__name__
        for function in filter(inspect.isfunction, public)
        if {"fit", "null", "model"} & set(list(inspect.signature(function).parameters)[:1])
    }
    used = set(re.findall(r"gj\.(\w+)", inspect.getsource(analyses)))
    # `plot` calls the first, and the second calls `power` for a model of each size.
    assert of_a_fit - used == {"plot_fit", "sample_size"}
