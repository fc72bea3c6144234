"""Arithmetic that users type. It is parsed against an allow-list, and never run as Python."""

import ast
import dataclasses
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
from jax.scipy import special

from gofjax.engine.base.records import Array

# Limits in characters and in nesting, far above any real model, that bound the parser's work.
LONGEST = 1000
DEEPEST = 60

FUNCTIONS: dict[str, Callable[..., Array]] = {
    name: getattr(jnp, name)
    for name in "abs exp expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh arcsin "
    "arccos arctan".split()
} | {"ln": jnp.log, "asin": jnp.arcsin, "acos": jnp.arccos, "atan": jnp.arctan}
FUNCTIONS |= {"erf": special.erf, "erfc": special.erfc, "lgamma": special.gammaln}
FUNCTIONS |= {"min": jnp.minimum, "max": jnp.maximum}
_OF_TWO = ("min", "max")
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|`(?P<quoted>[^`]+)`|(?P<name>[^\W\d]\w*)"
    r"|(?P<operator>\*\*|[-+*/^(),])|\s+|(?P<other>.)",
    re.DOTALL,
)

Evaluate = Callable[[Mapping[str, Array]], Array]


@dataclasses.dataclass(frozen=True)
class Expression:
    """`names` are its variables, in order of appearance. Call it with a value for each."""

    names: tuple[str, ...]
    evaluate: Evaluate


def parse(text: str) -> Expression:
    """`^` is a power, `pi` is π, and a name with spaces goes in backticks."""
    if len(text) > LONGEST:
        raise ValueError(f"The expression has {len(text):,} characters; the limit is {LONGEST:,}.")
    # Python's parser sees only stand-ins, so a name may be one of its keywords, such as lambda.
    atoms: list[str | float] = []
    pieces = []
    for token in _TOKEN.finditer(text.replace("−", "-")):
        if token["other"]:
            raise ValueError(
                f"{token['other']!r} is not allowed in an expression. Use numbers, names, + - "
                "* / ^ and functions."
            )
        if token["operator"]:
            pieces.append(token["operator"].replace("^", "**"))
        elif token.lastgroup:
            pieces.append(f"a{len(atoms)}")
            atoms.append(
                float(token["number"]) if token["number"] else token["quoted"] or token["name"]
            )
    try:
        tree = ast.parse(" ".join(pieces), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(
            f"{text!r} is not a complete expression. Check the brackets, and write every "
            "product with *."
        ) from None
    names: dict[str, None] = {}
    evaluate = _build(tree, atoms, names, 0)
    return Expression(tuple(names), evaluate)


def _build(
    node: ast.expr, atoms: list[str | float], names: dict[str, None], depth: int
) -> Evaluate:
    if depth > DEEPEST:
        raise ValueError(f"The expression is nested more than {DEEPEST} deep.")

    def inner(child: ast.expr) -> Evaluate:
        return _build(child, atoms, names, depth + 1)

    def atom(name: ast.Name) -> Any:
        return atoms[int(name.id[1:])]

    match node:
        case ast.Name() if atom(node) == "pi" or isinstance(atom(node), float):
            value = math.pi if atom(node) == "pi" else atom(node)
            return lambda values: jnp.asarray(value)
        case ast.Name() if atom(node) in FUNCTIONS:
            raise ValueError(f"{atom(node)} is a function, and needs brackets: {atom(node)}(...).")
        case ast.Name():
            names[name := atom(node)] = None
            return lambda values: values[name]
        case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
            operand = inner(node.operand)
            sign = -1 if isinstance(node.op, ast.USub) else 1
            return lambda values: sign * operand(values)
        case ast.BinOp(op=ast.Pow(), right=ast.Name() as power) if atom(power) in (2.0, 3.0, 4.0):
            base = inner(node.left)
            return lambda values: base(values) ** int(atom(power))
        case ast.BinOp() if type(node.op) in _OPERATORS:
            left = inner(node.left)
            right = inner(node.right)
            return lambda values: _OPERATORS[type(node.op)](left(values), right(values))
        case ast.Call(func=ast.Name() as called, keywords=[]):
            function = atom(called)
            if function not in FUNCTIONS:
                raise ValueError(
                    f"{function} is not a known function; for a product, write *. The "
                    f"functions are {', '.join(FUNCTIONS)}."
                )
            if len(node.args) != 1 + (function in _OF_TWO):
                raise ValueError(
                    f"{function} takes "
                    f"{'two arguments' if function in _OF_TWO else 'one argument'}."
                )
            arguments = [inner(argument) for argument in node.args]
            return lambda values: FUNCTIONS[function](*(argument(values) for argument in arguments))
    raise ValueError("An expression may hold only numbers, names, + - * / ^ and functions.")
