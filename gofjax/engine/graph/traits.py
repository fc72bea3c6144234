"""What is known of each of JAX's primitives. Every pass over a program reads this one table.

A primitive that is not here, or that has an option which is not listed, is left to JAX: NumPy does
not run it, and no pass rewrites it. An option that is None is not set, and so needs no entry.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any


class Unsupported(Exception):
    """A program has something that a pass, or a back end, has no rule for."""


@dataclasses.dataclass(frozen=True)
class Traits:
    """The options that the rules allow for, and how the primitive behaves."""

    options: frozenset[str] = frozenset()
    # For a call, the option that holds the jaxpr.
    body: str | None = None
    # For a loop or a branch, the options that hold its jaxprs.
    blocks: tuple[str, ...] = ()
    # It is a call with a derivative rule of its own.
    has_rule: bool = False
    # Its results are its first operands.
    identity: bool = False
    # It is an identity that tells XLA something, such as where a value is kept.
    directive: bool = False
    # Each element of its result comes from the same element of its operands.
    elementwise: bool = False
    # It only changes how an array is indexed.
    view: bool = False
    # It cannot move a value between rows, so long as the row axis comes through whole.
    keeps_rows: bool = False
    # Its last digit depends on the library that computes it.
    transcendental: bool = False
    # XLA computes it by a loop of its own.
    iterative: bool = False
    # On a CPU it calls LAPACK.
    lapack: bool = False
    # Its value can jump at the least change of an operand.
    jumps: bool = False
    # Its derivative can jump.
    kinks: bool = False
    # It can reach a finite limit from 0 or infinity, or an infinite one, where slopes are 0 × ∞.
    singular: bool = False


TRAITS: dict[str, Traits] = {}
_UNKNOWN = Traits()
# These say where a result is kept, and not what it is.
_PLACEMENT = frozenset({"sharding", "out_sharding"})
# The options that hold lengths, which `lengths` may give names to.
SIZE_OPTIONS = (
    "shape",
    "new_sizes",
    "start_indices",
    "limit_indices",
    "slice_sizes",
    "sizes",
    "length",
)


def _declare(names: str, options: str = "", **traits: Any) -> None:
    shared = Traits(_PLACEMENT.union(options.split()), **traits)
    TRAITS.update(dict.fromkeys(names.split(), shared))


def _elementwise(names: str, options: str = "", **traits: Any) -> None:
    _declare(names, options, elementwise=True, keeps_rows=True, **traits)


def _identity(names: str, options: str = "", **traits: Any) -> None:
    _declare(names, options, identity=True, keeps_rows=True, **traits)


_elementwise("add add_any sub mul neg square one_minus_square fma fmuladd nextafter is_finite")
_elementwise("and or xor not shift_left shift_right_logical shift_right_arithmetic")
_elementwise("polynomial", "unroll")
_elementwise("integer_pow", "y")
_elementwise("convert_element_type", "new_dtype weak_type")
_elementwise("abs clamp max min select_n", kinks=True)
_elementwise("sign", jumps=True, kinks=True)
_elementwise("eq ne lt le gt ge lt_to le_to floor ceil rem", jumps=True)
_elementwise("round", "rounding_method", jumps=True)
_elementwise("div", singular=True)
# NumPy's functions are good to the last digit or so, which meets any `accuracy`.
_elementwise("sqrt", "accuracy", singular=True)
_elementwise(
    "exp exp2 expm1 exp2m1 log log2 log1p log2p1 pow rsqrt cbrt logistic tanh atan erf erfc",
    "accuracy",
    transcendental=True,
    singular=True,
)
_elementwise(
    """sin cos tan asin acos atan2 sinh cosh asinh acosh atanh sinpi cospi tanpi asinpi acospi
    atanpi atan2pi erf_inv lgamma digamma bessel_i0e bessel_i1e""",
    "accuracy",
    transcendental=True,
)
_elementwise(
    "polygamma zeta igamma igammac igamma_grad_a regularized_incomplete_beta",
    "accuracy",
    transcendental=True,
    iterative=True,
)


_identity("stop_gradient copy")
_identity("optimization_barrier random_clone", directive=True)
_identity("name", "name", directive=True)
_identity("device_put", "devices srcs copy_semantics", directive=True)
_identity("reshard", "dst_sharding concrete_mesh", directive=True)
# Our own, from `marks` and `intrinsics`. The last is no identity, so that NumPy declines it.
_identity("uneven_loop_test lapack_guard")
_identity("intrinsic", "label count aligned")
_declare("compared_to_the_last_digit", keeps_rows=True)

_declare("broadcast_in_dim", "shape broadcast_dimensions", keeps_rows=True, view=True)
_declare("concatenate", "dimension", keeps_rows=True)
_declare("slice", "start_indices limit_indices strides", keeps_rows=True, view=True)
_declare("squeeze", "dimensions", keeps_rows=True, view=True)
_declare("transpose", "permutation", keeps_rows=True, view=True)
_declare("dot_general", "dimension_numbers precision preferred_element_type", keeps_rows=True)
_declare("reduce_sum", "axes", keeps_rows=True)
_declare("reduce_max reduce_min", "axes", keeps_rows=True, kinks=True)
_declare("reduce_prod reduce_and reduce_or", "axes")
_declare("argmax argmin", "axes index_dtype")
_declare("cumsum cumprod", "axis reverse")
_declare("cummax cummin", "axis reverse", kinks=True)
_declare("cumlogsumexp", "axis reverse", transcendental=True)
_declare("sort", "dimension is_stable num_keys", kinks=True)
_declare("reshape", "new_sizes dimensions", view=True)
_declare("rev", "dimensions")
_declare("stack unstack", "axis")
_declare("split", "sizes axis")
_declare("tile", "reps")
_declare("pad", "padding_config")
_declare("iota", "dtype shape dimension", view=True)
_declare("empty empty2", "shape dtype memory_space")
_declare("bitcast_convert_type", "new_dtype", elementwise=True)
_declare("dim_as_value", "dim")

_INDEXING = "dimension_numbers unique_indices indices_are_sorted mode"
_declare("gather", f"{_INDEXING} slice_sizes fill_value")
# With an `update_jaxpr`, a plain scatter is `x.at[i].apply(f)`. The others' names say what it does.
_declare("scatter", f"{_INDEXING} update_consts")
_declare(
    "scatter-add scatter-sub scatter-mul scatter-min scatter-max",
    f"{_INDEXING} update_consts update_jaxpr",
)
_declare("dynamic_slice", "slice_sizes")
_declare("dynamic_update_slice")

_declare(
    "conv_general_dilated",
    """window_strides padding lhs_dilation rhs_dilation dimension_numbers feature_group_count
    batch_group_count precision preferred_element_type""",
)
_declare("cholesky lu", lapack=True)
_declare("eigh", "lower sort_eigenvalues algorithm", lapack=True)
_declare("svd", "full_matrices compute_uv algorithm", lapack=True)
_declare("qr", "pivoting full_matrices use_magma", lapack=True)
_declare("triangular_solve", "left_side lower transpose_a conjugate_a unit_diagonal", lapack=True)

_declare("random_seed random_wrap", "impl")
_declare("random_unwrap random_fold_in")
_declare("random_split", "shape")
_declare("random_bits", "bit_width shape num_streams")

_declare(
    "jit",
    """jaxpr name inline keep_unused donated_invars in_shardings out_shardings in_layouts
    out_layouts ctx_mesh compiler_options_kvs""",
    body="jaxpr",
)
_declare("remat2", "jaxpr prevent_cse differentiated policy", body="jaxpr")
_declare("closed_call eval_jaxpr", "call_jaxpr", body="call_jaxpr")
_declare(
    "custom_jvp_call",
    "call_jaxpr jvp_jaxpr_fun num_consts symbolic_zeros",
    body="call_jaxpr",
    has_rule=True,
)
_declare(
    "custom_vjp_call",
    "call_jaxpr fwd_jaxpr_thunk bwd out_trees num_consts symbolic_zeros",
    body="call_jaxpr",
    has_rule=True,
)
_declare("call_hi_primitive", "_prim", has_rule=True)
_declare("custom_linear_solve", "const_lengths jaxprs")
_declare(
    "while", "cond_jaxpr cond_nconsts body_jaxpr body_nconsts", blocks=("cond_jaxpr", "body_jaxpr")
)
_declare("scan", "jaxpr length reverse unroll num_consts num_carry ft_in ft_out", blocks=("jaxpr",))
_declare("cond", "branches branches_platforms", blocks=("branches",), kinks=True)
_declare("platform_index", "platforms")

# No rule reads the options of these. They are here since a kernel may batch them one by one.
_declare(
    "eig schur hessenberg tridiagonal tridiagonal_solve geqrf geqp3 ormqr householder_product",
    lapack=True,
)
_declare(
    """fft complex real imag conj lu_pivots_to_permutation top_k reduce reduce_xor reduce_precision
    reduce_window reduce_window_sum reduce_window_max reduce_window_min select_and_gather_add
    select_and_scatter_add clz population_count mulhi random_gamma random_gamma_grad random_poisson
    raw_bits threefry2x32 iota_2x32_shape custom_vmap_call debug_print debug_callback"""
)


def traits_of(primitive: Any) -> Traits:
    return TRAITS.get(primitive.name, _UNKNOWN)


def objection(primitive: Any, options: Mapping[str, Any]) -> str | None:
    """What the table does not know of an operation, or None if it knows it all."""
    traits = TRAITS.get(primitive.name)
    if traits is None:
        return f"the operation {primitive.name}"
    for option, value in options.items():
        if value is not None and option not in traits.options:
            return f"the option {option} of {primitive.name}"
    return None


def is_known(equation: Any) -> bool:
    """Whether a rule may stand in for this equation."""
    return objection(equation.primitive, equation.params) is None
