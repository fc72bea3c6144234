"""The options of the `gofjax` command.

Each subcommand imports its work only when it runs, so that `--help` does not wait for JAX.
"""

import functools
import io
import math
import sys
from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_COMMON = ("file", "as_json", "plot", "output", "decimal", "sheet", "omit_missing", "seed")


def _assignments(convert: Callable[[str], Any], form: str) -> Callable[..., dict[str, Any]]:
    def parse(
        context: click.Context, option: click.Parameter, given: tuple[str, ...]
    ) -> dict[str, Any]:
        try:
            pairs = (item.split("=") for text in given for item in text.split(","))
            return {name.strip(): convert(value) for name, value in pairs}
        except ValueError:
            raise click.BadParameter(f"write each as {form}, with a decimal point.") from None

    return parse


def _limits(text: str) -> tuple[float, float]:
    low, high = text.split(":")
    return float(low or -math.inf), float(high or math.inf)


_values = _assignments(float, "NAME=NUMBER")
_FIX = click.option(
    "--fix", multiple=True, metavar="NAME=NUMBER", callback=_values, help="Hold a parameter."
)
_BOOTSTRAP = click.option(
    "--bootstrap", type=click.IntRange(2), metavar="N", help="Refit N resamples of the rows."
)
_PROFILE = click.option("--profile", is_flag=True, help="Give profile-likelihood intervals.")
_STATISTIC = click.option(
    "--statistic",
    type=click.Choice(["pearson", "deviance"]),
    default="pearson",
    help="The test statistic.",
)
_BY = click.option("--by", metavar="COLUMN", help="Fit each group of rows, and give a table.")
_CENSORED = click.option(
    "--censored", metavar="COLUMN", help="1 where a value is only a lower limit."
)
_EVENT = click.option(
    "--event", metavar="COLUMN", help="The opposite of --censored: 0 where it is a lower limit."
)
_LOG_X = click.option("--log-x", is_flag=True, help="Plot on a logarithmic x axis.")
_LOG_Y = click.option("--log-y", is_flag=True, help="Plot on a logarithmic y axis.")


def _resamples(default: int | None) -> Decorator:
    return click.option(
        "--resamples",
        type=click.IntRange(2),
        default=default,
        metavar="N",
        help="Replicates to draw." if default else "Toys to draw; by default, as many as needed.",
    )


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="gofjax")
def main() -> None:
    """Fit a model to a table, test whether it fits, and say how sure we can be.

    FILE is CSV, TSV, a whitespace table, Excel or Parquet (JSON for a workspace), or - for standard
    input. A column is given by name or by number. The exit code is 0 on success, 2 for bad input
    and 3 for a failed fit.
    """
    # Redirected on Windows, the streams would be in a code page that has no χ.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def _subcommand(
    *options: Decorator, table: bool = True
) -> Callable[[Callable[[], None]], click.Command]:
    """Declare a subcommand that runs its namesake in `gofjax.cli.commands`."""
    outputs: list[Decorator] = [
        click.option("--json", "as_json", is_flag=True, help="Write JSON to standard output."),
        click.option("--plot", metavar="PATH", help="Save a picture as .png, .pdf or .svg."),
        click.option("--output", metavar="PATH", help="Save the main table as CSV."),
    ]
    reading: list[Decorator] = [
        click.option(
            "--omit-missing", is_flag=True, help="Leave out rows with missing cells, and list them."
        ),
        click.option(
            "--decimal",
            type=click.Choice([".", ","]),
            help="The decimal mark, if the file leaves it in doubt.",
        ),
        click.option("--sheet", metavar="NAME", help="The sheet of an Excel file."),
    ]
    seed = click.option(
        "--seed", type=int, help="The key for random draws. By default it comes from the data."
    )
    shared = [*outputs, *reading * table, seed]

    def declare(described: Callable[[], None]) -> click.Command:
        @functools.wraps(described)
        def run(**given: Any) -> None:
            from gofjax.cli import commands, session

            common = {name: given.pop(name) for name in _COMMON if name in given}
            raise SystemExit(session.run(getattr(commands, described.__name__), common, given))

        source = click.argument(
            "file", type=click.Path(exists=True, dir_okay=False, allow_dash=True)
        )
        command: Any = run
        for decorate in reversed([source, *options, *shared]):
            command = decorate(command)
        return main.command()(command)

    return declare


@_subcommand(
    click.option(
        "--x",
        "x",
        multiple=True,
        required=True,
        metavar="COLUMN",
        help="The variable: x in the model, or x1, x2, ... if repeated.",
    ),
    click.option("--y", "y", required=True, metavar="COLUMN", help="The measurements."),
    click.option(
        "--model",
        required=True,
        metavar="EXPRESSION",
        help='Such as "a*exp(-x/tau)". Other names are parameters, and ^ is a power.',
    ),
    click.option(
        "--sigma",
        metavar="COLUMN|NUMBER",
        help="The errors of y; column:3 is the third column. Without them a test needs repeated x.",
    ),
    click.option("--sigma-x", metavar="COLUMN|NUMBER", help="The errors of x."),
    click.option(
        "--loss",
        type=click.Choice(["huber", "soft_l1", "cauchy", "bisquare"]),
        help="A robust loss, which gives outliers little say.",
    ),
    _BY,
    click.option(
        "--shared",
        multiple=True,
        metavar="NAME",
        help="A parameter that the groups have in common, which makes them one fit.",
    ),
    click.option(
        "--start",
        multiple=True,
        metavar="NAME=NUMBER",
        callback=_values,
        help="A starting value. Those not given are searched for.",
    ),
    click.option(
        "--bound",
        multiple=True,
        metavar="NAME=LOW:HIGH",
        callback=_assignments(_limits, "NAME=LOW:HIGH"),
        help="Bounds; either may be empty.",
    ),
    _FIX,
    _BOOTSTRAP,
    _PROFILE,
    _LOG_X,
    _LOG_Y,
)
def curve() -> None:
    """Fit a curve by least squares."""


@_subcommand(
    click.option(
        "--column", metavar="COLUMN", help="The values. Needed if several columns hold numbers."
    ),
    click.option(
        "--family",
        multiple=True,
        metavar="NAME",
        help="A family, or several to compare. The default is all the usual ones.",
    ),
    click.option("--discrete", is_flag=True, help="Compare the usual families for counts."),
    click.option(
        "--truncate",
        type=_limits,
        metavar="LOW:HIGH",
        help="The range in which values could be recorded; either end may be empty.",
    ),
    click.option("--weights", metavar="COLUMN", help="How often each value occurred."),
    click.option("--event-weights", metavar="COLUMN", help="What each single event stands for."),
    _CENSORED,
    _EVENT,
    _BY,
    _FIX,
    _BOOTSTRAP,
    _PROFILE,
    _resamples(999),
    _LOG_X,
    _LOG_Y,
)
def distribution() -> None:
    """Fit, test and compare distributions."""


@_subcommand(
    click.option("--observed", metavar="COLUMN", help="The counts."),
    click.option(
        "--expected", metavar="COLUMN", help="Expected counts or shares. The default is equal ones."
    ),
    click.option(
        "--sampling",
        type=click.Choice(["multinomial", "poisson"]),
        help="Needed if the totals differ.",
    ),
    _STATISTIC,
    _resamples(None),
)
def counts() -> None:
    """Test counts against expected counts."""


@_subcommand(
    click.option(
        "--rows",
        metavar="COLUMN",
        help="The first category, in a list of cases. Leave out for a ready table.",
    ),
    click.option("--columns", metavar="COLUMN", help="The second category."),
    click.option("--counts", metavar="COLUMN", help="How many cases each row stands for."),
    _STATISTIC,
    _resamples(None),
)
def contingency() -> None:
    """Test whether two categories are independent."""


@_subcommand(
    click.option(
        "--formula", required=True, help='Such as "y ~ x + x^2 + log(z) + C(dose) * group".'
    ),
    click.option(
        "--family",
        metavar="NAME",
        help="Such as binomial, poisson, gamma or weibull. The default is least squares.",
    ),
    click.option(
        "--link", metavar="NAME", help="Such as probit, in place of the family's usual link."
    ),
    click.option("--exposure", metavar="COLUMN", help="The time at risk, for a rate."),
    click.option("--trials", metavar="COLUMN", help="The trials behind each binomial count."),
    click.option("--frequencies", metavar="COLUMN", help="How many times each row was seen."),
    _CENSORED,
    _EVENT,
    click.option(
        "--also", multiple=True, metavar="FORMULA", help='For another parameter, as in "zero ~ x".'
    ),
    click.option(
        "--weights",
        metavar="COLUMN",
        help="Prior weights: relative inverse variances.",
    ),
    click.option(
        "--type",
        "anova_type",
        type=click.IntRange(1, 3),
        default=2,
        help="The order in which terms are tested.",
    ),
    click.option("--robust", is_flag=True, help="Base every test on sandwich errors."),
    _BOOTSTRAP,
    _resamples(None),
    click.option("--curves", is_flag=True, help="Plot the fitted curves, and not the diagnostics."),
    _LOG_X,
)
def regression() -> None:
    """Fit a formula with any family, and test its terms and its fit."""


@_subcommand(
    click.option(
        "--column", multiple=True, metavar="COLUMN", help="The values. Give two for a correlation."
    ),
    click.option(
        "--statistic",
        type=click.Choice(["mean", "median", "std", "var", "correlation"]),
        default="mean",
        help="What to estimate.",
    ),
    _resamples(9999),
    click.option(
        "--level",
        type=click.FloatRange(0, 1, min_open=True, max_open=True),
        default=0.95,
        help="The coverage.",
    ),
    click.option(
        "--interval",
        type=click.Choice(["auto", "studentized", "bca", "percentile", "basic"]),
        default="auto",
        help="The method; auto picks the one that covers best.",
    ),
)
def bootstrap() -> None:
    """Give an interval for a statistic."""


@_subcommand(
    click.option(
        "--patch",
        multiple=True,
        type=click.Path(exists=True, dir_okay=False),
        help="A JSON Patch that adds a signal, or a patch set, whose patches are all tested.",
    ),
    click.option("--signal", metavar="NAME", help="The one patch to take from a patch set."),
    click.option("--measurement", metavar="NAME", help="The default is the first."),
    click.option("--strength", type=float, default=1.0, help="The signal strength to test."),
    click.option(
        "--method",
        type=click.Choice(["auto", "asymptotic", "simulate"]),
        default="auto",
        help="With auto, toys are drawn where the asymptotic formulas are in doubt.",
    ),
    click.option(
        "--resamples", type=click.IntRange(100), metavar="N", help="Toys under each hypothesis."
    ),
    click.option("--impacts", is_flag=True, help="Rank the nuisances, and save or plot that."),
    table=False,
)
def workspace() -> None:
    """Fit a HistFactory workspace in pyhf's JSON, and give CLs and the limit."""


@main.command()
def demo() -> None:
    """Fit, test and bootstrap two classic data sets."""
    from gofjax.cli import demo

    demo.main()
