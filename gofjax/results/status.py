"""How a fit ended."""

import enum


class Status(enum.IntEnum):
    """The values of `Fit.status`. Only `CONVERGED` is a success."""

    CONVERGED = 0
    ITERATION_LIMIT = 1
    STALLED = 2
    NOT_FINITE = 3
    FLAT = 4
    SADDLE = 5
    NO_FINITE_OPTIMUM = 6
    UNBOUNDED = 7
    NO_SOLUTION = 8
    RUNAWAY = 9
    JUMPS = 10

    @property
    def message(self) -> str:
        """What happened, and what to do about it."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.CONVERGED: "converged",
    Status.ITERATION_LIMIT: "the iteration limit came before an optimum; try a closer start",
    Status.STALLED: (
        "no step improves the fit, yet this is not an optimum; the model may jump here or "
        "stop being finite, so try another start, or bounds that keep it finite"
    ),
    Status.NOT_FINITE: "the data, the model or its derivatives are not finite at the start",
    Status.FLAT: (
        "the model does not respond to some parameter here, so this may be a plateau and not an "
        "optimum; start elsewhere, or hold that parameter with fixed="
    ),
    Status.SADDLE: "the search ended on a saddle point; try another start",
    Status.NO_FINITE_OPTIMUM: (
        "the fit never gets worse as a parameter runs off to infinity, as when data are separated, "
        "so there is no finite estimate; bound it, or add a constraint"
    ),
    Status.RUNAWAY: (
        "the search was running off, for next to no gain, in a direction that the data do not "
        "determine, as when a curve is flat or never levels; hold or bound a parameter, or fit a "
        "simpler model"
    ),
    Status.JUMPS: (
        "the model jumps as its parameters move, as where events cross a hard cut, and derivatives "
        "miss that, so neither the estimate nor its errors hold; smooth the cut, as with "
        "jax.nn.sigmoid((x - cut) / width)"
    ),
    Status.NO_SOLUTION: (
        "the estimator gives no valid parameters for these data; try maximum likelihood"
    ),
    Status.UNBOUNDED: (
        "the likelihood is unbounded: it grows without limit, so no maximum exists; hold or "
        "bound the parameter that causes it"
    ),
}
