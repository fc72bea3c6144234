"""The data sets, made with NumPy alone, so that they cost both sides the same."""

import os
from pathlib import Path

import numpy as np

_REFERENCE = os.environ.get("GOFJAX_REFERENCE_DATA", Path(__file__).parents[3] / "shared" / "data")
WORKSPACES = Path(_REFERENCE, "workspaces")
CLASSIC = Path(_REFERENCE, "classic")
MASS_START = {"signal": 5000, "background": 5000, "loc": 5.34, "scale": 0.03}
MASS_START |= {"alpha": 1.5, "n": 4, "rate": 2}
START = {"a": 8.0, "mu": 0.0, "s": 1.0, "c": 1.0}
ENERGY = np.linspace(0.1, 9.9, 50)
BUMP = np.exp(-(((ENERGY - 5) / 0.4) ** 2) / 2)
TABLE = np.array([[8, 2, 3], [1, 5, 2], [2, 3, 7]])


def peak(points, seed=0):
    x = np.linspace(-5, 5, points)
    noise = 0.5 * np.random.default_rng(seed).normal(size=points)
    return x, 10 * np.exp(-(((x - 0.3) / 1.2) ** 2) / 2) + 2 + noise


def peaks():
    return [peak(points, seed=points) for points in range(60, 260, 4)]


def counts(height=14):
    return np.random.default_rng(0).poisson(height * BUMP + 40 * np.exp(-ENERGY / 4))


def samples():
    rng = np.random.default_rng(0)
    return [rng.gamma(2.5, 3.0, size) for size in (80, 110, 140, 175, 210, 250)]


def columns():
    rng = np.random.default_rng(0)
    dose, group = rng.uniform(0, 10, 100), rng.choice(["a", "b", "c"], 100)
    response = 1 + 0.5 * dose + (group == "b") * (1 + 0.2 * dose) + rng.normal(size=100)
    return {"response": response, "dose": dose, "group": group}


def outcomes():
    rng = np.random.default_rng(0)
    dose, age = rng.uniform(0, 10, 300), rng.normal(50, 12, 300)
    group = rng.choice(["a", "b", "c"], 300)
    cured = rng.logistic(size=300) < 0.25 * dose - 0.03 * age + 0.5 * (group == "b")
    return {"cured": 1 * cured, "dose": dose, "age": age, "group": group}


def waits():
    return np.random.default_rng(0).lognormal(size=200)


def masses():
    """10,000 events from 5 to 5.6: a Crystal Ball with alpha 1.2 and n 3, on an exponential."""
    grid = np.linspace(5, 5.6, 60_001)
    z = (grid - 5.35) / 0.02
    peak = np.exp(-(z.clip(-1.2) ** 2) / 2) * (1 + 0.4 * (-1.2 - z).clip(0)) ** -3
    falling = np.exp(-2.5 * grid)
    below = np.cumsum(0.6 * peak / peak.sum() + 0.4 * falling / falling.sum())
    return np.interp(np.random.default_rng(0).random(10_000), below, grid)


def workspace(name):
    """The paths of a published background model and of its signal's patch."""
    return [WORKSPACES / f"{name}.{part}.json" for part in ("bkg", "patch")]


def answer(*numbers):
    print(*np.concatenate([np.ravel(np.asarray(part, float)) for part in numbers]))
