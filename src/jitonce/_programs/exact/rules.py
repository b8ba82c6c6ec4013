"""The rule for each primitive, which says where a varying constant may become an argument.

A rule declines what XLA or LLVM might treat differently, and returns the forms of the result. A
primitive that has no rule takes no varying constant. tests/reuse/test_contract.py tries each entry.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jitonce._programs.exact import arithmetic, arrays, folds, host
from jitonce._programs.exact.context import ExactContext, operand_forms, unknown
from jitonce._programs.exact.forms import Forms


class ExactRule(NamedTuple):
    """How one primitive changes forms, how the host folds it, and how XLA treats it."""

    forms: Callable[[ExactContext], Forms]
    fold: folds.Fold | None = None
    # The magnitudes that XLA has a special case for. None if it never looks at the value.
    special: tuple[float, ...] | None = (0, 1)
    is_exact: bool = False  # It rounds nothing, so no bit depends on whether XLA folds it.
    only_reshapes: bool = False  # It does no work, so no speed depends on that either.
    is_kernel: bool = False  # Its result is computed apart from what follows.
    moves: bool = False  # An element of its result may come from another place in an operand.


def _same(rule: ExactRule, names: str) -> dict[str, ExactRule]:
    return dict.fromkeys(names.split(), rule)


def _compared(function: np.ufunc) -> ExactRule:
    return ExactRule(arithmetic.comparison, folds.arithmetic(function), (0,), is_exact=True)


def _logical(forms: Callable[[ExactContext], Forms], function: np.ufunc) -> ExactRule:
    return ExactRule(forms, folds.elementwise(function), is_exact=True)


NO_RULE = ExactRule(unknown, moves=True)
_RESHAPE = ExactRule(arrays.reshape, folds.reshape, is_exact=True, only_reshapes=True)

# The primitives that are lowered to nothing, and the operand that each passes on.
ALIASES = {
    **{"copy": 0, "stop_gradient": 0, "name": 0},
    **{"nonbatchable": 0, "nondifferentiable_backward": 0, "select_if_vmap": 1},  # Equinox's
}

RULES: dict[str, ExactRule] = {
    **_same(ExactRule(arithmetic.addition, folds.arithmetic(host.add), (0,)), "add add_any"),
    "sub": ExactRule(arithmetic.addition, folds.arithmetic(host.subtract), (0,)),
    "mul": ExactRule(arithmetic.product, folds.arithmetic(np.multiply)),
    "div": ExactRule(arithmetic.quotient, folds.division),
    "square": ExactRule(arithmetic.integer_power, folds.square),
    "integer_pow": ExactRule(arithmetic.integer_power, folds.square),
    **_same(ExactRule(arithmetic.rewritten_per_constant), "pow rem"),
    "neg": ExactRule(arithmetic.negation, folds.arithmetic(np.negative), is_exact=True),
    "abs": ExactRule(arithmetic.magnitude, folds.arithmetic(np.abs), is_exact=True),
    **_same(ExactRule(arithmetic.bound, special=(0,), is_exact=True), "max min"),
    "sqrt": ExactRule(arithmetic.power, folds.arithmetic(np.sqrt)),
    "rsqrt": ExactRule(arithmetic.power),
    "exp": ExactRule(arithmetic.power, folds.transcendental(np.exp)),
    "log": ExactRule(arithmetic.logarithm, folds.transcendental(np.log)),
    "sin": ExactRule(arithmetic.elementwise, folds.transcendental(np.sin)),
    "cos": ExactRule(arithmetic.elementwise, folds.transcendental(np.cos)),
    "tanh": ExactRule(arithmetic.elementwise, folds.transcendental(np.tanh)),
    "logistic": ExactRule(arithmetic.logistic),
    **_same(ExactRule(arithmetic.elementwise), "log1p expm1 erf floor ceil round sign nextafter"),
    "is_finite": ExactRule(arithmetic.elementwise, folds.elementwise(np.isfinite), is_exact=True),
    "eq": _compared(np.equal),
    "ne": _compared(np.not_equal),
    "lt": _compared(np.less),
    "le": _compared(np.less_equal),
    "gt": _compared(np.greater),
    "ge": _compared(np.greater_equal),
    "and": _logical(arithmetic.connective(False), np.bitwise_and),
    "or": _logical(arithmetic.connective(True), np.bitwise_or),
    "xor": _logical(arithmetic.bits, np.bitwise_xor),
    "not": _logical(arithmetic.bits, np.invert),
    "select_n": ExactRule(arithmetic.select, folds.select, is_exact=True),
    "convert_element_type": ExactRule(arithmetic.conversion, folds.conversion, is_exact=True),
    **_same(_RESHAPE, "reshape squeeze broadcast_in_dim"),
    "transpose": ExactRule(arrays.transposition, folds.transposition, is_exact=True, moves=True),
    "rev": ExactRule(arrays.transposition, folds.reversal, is_exact=True, moves=True),
    **_same(
        ExactRule(arrays.joining, folds.joining, is_exact=True, moves=True), "concatenate stack"
    ),
    **_same(
        ExactRule(arrays.slicing, folds.slicing, (), is_exact=True, moves=True),
        "slice dynamic_slice",
    ),
    "split": ExactRule(arrays.slicing, folds.splitting, is_exact=True, moves=True),
    "unstack": ExactRule(arrays.unstacking, folds.splitting, is_exact=True, moves=True),
    "iota": ExactRule(operand_forms, is_exact=True),
    "gather": ExactRule(arrays.gather, moves=True),
    **_same(ExactRule(arrays.scatter, is_kernel=True), "scatter scatter-add"),
    "dynamic_update_slice": ExactRule(arrays.update, is_kernel=True),
    **_same(ExactRule(arrays.reduction), "reduce_sum reduce_max reduce_min argmax argmin"),
    **_same(ExactRule(arrays.reduction), "unvmap_any unvmap_all unvmap_max"),  # Equinox's
    "reduce_and": ExactRule(arrays.reduction, folds.logical_reduction(np.all), is_exact=True),
    "reduce_or": ExactRule(arrays.reduction, folds.logical_reduction(np.any), is_exact=True),
    "dot_general": ExactRule(arrays.matrix_product, is_kernel=True),
    "conv_general_dilated": ExactRule(arrays.convolution, is_kernel=True),
    **_same(ExactRule(arrays.lapack, is_kernel=True), "cholesky lu triangular_solve geqrf ormqr"),
    **_same(
        ExactRule(arrays.library_call, special=None, is_kernel=True),
        "pure_callback io_callback debug_callback debug_print",
    ),
    **_same(
        ExactRule(operand_forms, special=None, only_reshapes=True),
        "random_seed random_wrap random_unwrap",
    ),
    **_same(
        ExactRule(arrays.random_bits, special=None, is_kernel=True),
        "random_bits random_split random_fold_in threefry2x32",
    ),
}
