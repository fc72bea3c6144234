"""Walking, evaluating and rewriting a jaxpr, however deep in loops and calls its equations lie."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxprs_in_params

from gofjax.engine.base.jax_internals import bind

# What takes an equation's place, or None to leave it and look within it.
Rule = Callable[[JaxprEqn], JaxprEqn | None]


def rewritten(value: Any, rule: Rule, done: dict[int, Any] | None = None) -> Any:
    """A program, or an option of an operation that may hold some. Itself if nothing changes."""
    if done is None:
        done = {}
    if id(value) in done:  # what was shared stays so, and is batched and lowered once
        return done[id(value)]
    if isinstance(value, Jaxpr):
        equations = [rule(old) or _within(old, rule, done) for old in value.eqns]
        new = value if _same(equations, value.eqns) else value.replace(eqns=equations)
    elif isinstance(value, ClosedJaxpr):
        inner = rewritten(value.jaxpr, rule, done)
        new = value if inner is value.jaxpr else ClosedJaxpr(inner, value.consts)
    elif isinstance(value, tuple):
        items = [rewritten(item, rule, done) for item in value]
        new = value if _same(items, value) else getattr(value, "_make", tuple)(items)
    else:
        return value
    return done.setdefault(id(value), new)


def apply_equation(equation: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """The results of its operation on other operands."""
    with equation.ctx.manager:
        return bind(equation.primitive, equation.params, operands)


def evaluate(
    closed: Any, operands: Sequence[Any], step: Callable[[JaxprEqn, list[Any]], Sequence[Any]]
) -> list[Any]:
    """A jaxpr's results, where `step` gives those of an equation from its operands."""
    jaxpr = getattr(closed, "jaxpr", closed)
    constants = getattr(closed, "consts", ())
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *operands], strict=True))

    def read(atom: Any) -> Any:
        if isinstance(atom, Literal):
            return atom.val
        return values[atom]

    for equation in jaxpr.eqns:
        results = step(equation, list(map(read, equation.invars)))
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def operand_types(equation: JaxprEqn) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in equation.invars]  # type: ignore[attr-defined]


def as_call(equation: JaxprEqn, function: Callable[..., Any]) -> JaxprEqn:
    """The equation, with its results computed by a function of its operands."""
    (call,) = jax.make_jaxpr(jax.jit(function))(*operand_types(equation)).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _within(equation: JaxprEqn, rule: Rule, done: dict[int, Any]) -> JaxprEqn:
    options = {name: rewritten(value, rule, done) for name, value in equation.params.items()}
    same = _same(options.values(), equation.params.values())
    if same:
        return equation
    return equation.replace(params=options)


def _same(new: Any, old: Any) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))


def equations_in(options: Mapping[str, Any]) -> Iterator[Any]:
    """Every equation of the jaxprs among these options, at any depth. A shared one comes once."""
    waiting = list(jaxprs_in_params(options))
    seen = set(map(id, waiting))
    while waiting:
        for equation in waiting.pop().eqns:
            yield equation
            for inner in jaxprs_in_params(equation.params):
                if id(inner) not in seen:
                    seen.add(id(inner))
                    waiting.append(inner)
