"""Which terms each one is tested after, in the three types of analysis of variance."""

from collections.abc import Iterator, Sequence

from gofjax.regressions.formulas.design_matrices import Term


def comparisons(terms: Sequence[Term], type: int) -> Iterator[tuple[str, list[int], list[int]]]:
    """For each term but the intercept: its name, the columns before it, and its own."""
    for i, term in enumerate(terms):
        others = [*terms[:i], *terms[i + 1 :]]
        before = [
            [t for j, t in enumerate(terms) if j < i or not t.factors],
            [t for t in others if not term.factors < t.factors],
            others,
        ][type - 1]
        if term.factors:
            yield term.name, [column for t in before for column in t.columns], list(term.columns)
