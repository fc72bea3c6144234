import doctest

import pytest

import gofjax as gj

WITH_EXAMPLES = [name for name in gj.__all__ if ">>>" in (getattr(gj, name).__doc__ or "")]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_example_runs(name):
    text = getattr(gj, name).__doc__
    example = doctest.DocTestParser().get_doctest(text, {"gj": gj}, name, None, None)
    assert not doctest.DocTestRunner().run(example).failed
