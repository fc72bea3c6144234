"""The line of progress."""

import io
import time

import jax.numpy as jnp
import numpy as np
import pytest

import gofjax as gj
from gofjax.engine import progress


def watched(monkeypatch, terminal=True, quiet_seconds=0):
    """Each activity waits to be drawn before it ends, so that no test depends on its speed."""
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet_seconds)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_DRAWINGS", 0.002)
    remove = progress._LINE.remove

    def once_drawn(ended):
        while not quiet_seconds and ended.label not in stream.getvalue():
            time.sleep(0.002)
        remove(ended)

    monkeypatch.setattr(progress._LINE, "remove", once_drawn)
    return stream


def test_a_call_shows_its_name_and_its_toys(monkeypatch):
    stream = watched(monkeypatch)
    gj.sample_size("normal", {"scale": 1}, {"loc": 0, "scale": 1.8}, n_resamples=200)
    assert "sample_size, toys" in stream.getvalue() and "/200" in stream.getvalue()
    assert stream.getvalue().endswith("\r")  # the line is wiped


def test_compiling_shows(monkeypatch, always_compiled):
    stream = watched(monkeypatch)
    gj.chisquare(np.arange(13.0), jnp.full(13, 6.0), n_resamples=50)
    assert "chisquare, toys, compiling" in stream.getvalue()


@pytest.mark.parametrize(("terminal", "quiet_seconds"), [(False, 0), (True, 3600)])
def test_nothing_shows_in_a_file_or_for_short_work(monkeypatch, terminal, quiet_seconds):
    stream = watched(monkeypatch, terminal, quiet_seconds)
    str(gj.chisquare([3, 1, 0, 2], [1.5] * 4))
    assert stream.getvalue() == ""


def test_an_error_wipes_the_line(monkeypatch):
    stream = watched(monkeypatch)
    with pytest.raises(ValueError, match="rows and columns"):
        gj.contingency([1, 2])
    assert "contingency" in stream.getvalue() and stream.getvalue().endswith("\r")
