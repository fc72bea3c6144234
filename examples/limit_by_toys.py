"""A published search with a handful of events, and how far off its asymptotic limit is.

    python examples/limit_by_toys.py BACKGROUND.json PATCH.json

It was written for region A of ATLAS's search for bottom squarks (doi:10.17182/hepdata.89408).
"""

import sys
import warnings

import gofjax as gj

if len(sys.argv) != 3:
    raise SystemExit(__doc__)
fit = gj.histfactory(*sys.argv[1:])
print(gj.yields(fit), end="\n\n")

with warnings.catch_warnings(action="ignore", category=gj.GofjaxWarning):  # its printout says it
    formulas = gj.upper_limit(fit, method="asymptotic")
toys = gj.upper_limit(fit, method="simulate")
print(formulas, toys, sep="\n\n", end="\n\n")

pairs = {"observed": (formulas.high, toys.high)}
pairs |= {f"expected {k:+d}σ": (formulas.expected[k], toys.expected[k]) for k in toys.expected}
print(f"{'limit':<14}{'formulas':>9}{'toys':>7}{'off by':>8}")
for name, (approximate, simulated) in pairs.items():
    print(f"{name:<14}{approximate:9.2f}{simulated:7.2f}{approximate / simulated - 1:+8.0%}")

ax = gj.plot(toys)
ax.plot(formulas.grid, formulas.pvalues, ":", color="black", label="observed, by the formulas")
ax.set_xlim(0, toys.grid[-1])
ax.legend(frameon=False)
ax.figure.savefig("limit.png")
