"""The table: where a varying constant may become an argument, for each primitive.

A rule declines what XLA or LLVM might treat differently, and returns the forms of the result. A
primitive that has no rule takes no varying constant. tests/reuse/test_contract.py tries each entry.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jitonce._programs.exact import arithmetic, arrays, folds, host
from jitonce._programs.exact.context import ExactContext, passed_on, unknown
from jitonce._programs.exact.forms import Forms


class Rule(NamedTuple):
    forms: Callable[[ExactContext], Forms]
    fold: folds.Fold | None = None
    # The magnitudes that XLA has a shortcut for. None if it never looks at the value.
    special: tuple[float, ...] | None = (0, 1)
    is_exact: bool = False  # It rounds nothing, so no bit depends on whether XLA folds it.
    only_reshapes: bool = False  # It does no work, so no speed depends on that either.
    is_kernel: bool = False  # Its result is computed apart from what follows.
    moves: bool = False  # An element of its result may come from another place in an operand.


def _same(rule: Rule, names: str) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


def _compared(function: np.ufunc) -> Rule:
    return Rule(arithmetic.comparison, folds.arithmetic(function), (0,), is_exact=True)


def _logical(forms: Callable[[ExactContext], Forms], function: np.ufunc) -> Rule:
    return Rule(forms, folds.elementwise(function), is_exact=True)


NO_RULE = Rule(unknown, moves=True)
_RESHAPE = Rule(arrays.reshape, folds.reshape, is_exact=True, only_reshapes=True)

# The primitives that are lowered to nothing, and the operand that each passes on.
ALIASES = {
    **{"copy": 0, "stop_gradient": 0, "name": 0},
    **{"nonbatchable": 0, "nondifferentiable_backward": 0, "select_if_vmap": 1},  # Equinox's
}

RULES: dict[str, Rule] = {
    **_same(Rule(arithmetic.addition, folds.arithmetic(host.add), (0,)), "add add_any"),
    "sub": Rule(arithmetic.addition, folds.arithmetic(host.subtract), (0,)),
    "mul": Rule(arithmetic.product, folds.arithmetic(np.multiply)),
    "div": Rule(arithmetic.quotient, folds.division),
    "square": Rule(arithmetic.integer_power, folds.square),
    "integer_pow": Rule(arithmetic.integer_power, folds.square),
    **_same(Rule(arithmetic.specialised), "pow rem"),
    "neg": Rule(arithmetic.negation, folds.arithmetic(np.negative), is_exact=True),
    "abs": Rule(arithmetic.magnitude, folds.arithmetic(np.abs), is_exact=True),
    **_same(Rule(arithmetic.bound, special=(0,), is_exact=True), "max min"),
    "sqrt": Rule(arithmetic.power, folds.arithmetic(np.sqrt)),
    "rsqrt": Rule(arithmetic.power),
    "exp": Rule(arithmetic.power, folds.transcendental(np.exp)),
    "log": Rule(arithmetic.logarithm, folds.transcendental(np.log)),
    "sin": Rule(arithmetic.elementwise, folds.transcendental(np.sin)),
    "cos": Rule(arithmetic.elementwise, folds.transcendental(np.cos)),
    "tanh": Rule(arithmetic.elementwise, folds.transcendental(np.tanh)),
    "logistic": Rule(arithmetic.logistic),
    **_same(Rule(arithmetic.elementwise), "log1p expm1 erf floor ceil round sign nextafter"),
    "is_finite": Rule(arithmetic.elementwise, folds.elementwise(np.isfinite), is_exact=True),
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
    "select_n": Rule(arithmetic.select, folds.select, is_exact=True),
    "convert_element_type": Rule(arithmetic.conversion, folds.conversion, is_exact=True),
    **_same(_RESHAPE, "reshape squeeze broadcast_in_dim"),
    "transpose": Rule(arrays.transposition, folds.transposition, is_exact=True, moves=True),
    "rev": Rule(arrays.transposition, folds.reversal, is_exact=True, moves=True),
    **_same(Rule(arrays.joining, folds.joining, is_exact=True, moves=True), "concatenate stack"),
    **_same(
        Rule(arrays.slicing, folds.slicing, (), is_exact=True, moves=True), "slice dynamic_slice"
    ),
    "split": Rule(arrays.slicing, folds.splitting, is_exact=True, moves=True),
    "unstack": Rule(arrays.unstacking, folds.splitting, is_exact=True, moves=True),
    "iota": Rule(passed_on, is_exact=True),
    "gather": Rule(arrays.gather, moves=True),
    **_same(Rule(arrays.scatter, is_kernel=True), "scatter scatter-add"),
    "dynamic_update_slice": Rule(arrays.update, is_kernel=True),
    **_same(Rule(arrays.reduction), "reduce_sum reduce_max reduce_min argmax argmin"),
    **_same(Rule(arrays.reduction), "unvmap_any unvmap_all unvmap_max"),  # Equinox's
    "reduce_and": Rule(arrays.reduction, folds.logical_reduction(np.all), is_exact=True),
    "reduce_or": Rule(arrays.reduction, folds.logical_reduction(np.any), is_exact=True),
    "dot_general": Rule(arrays.matrix_product, is_kernel=True),
    "conv_general_dilated": Rule(arrays.convolution, is_kernel=True),
    **_same(Rule(arrays.lapack, is_kernel=True), "cholesky lu triangular_solve geqrf ormqr"),
    **_same(
        Rule(arrays.library_call, special=None, is_kernel=True),
        "pure_callback io_callback debug_callback debug_print",
    ),
    **_same(
        Rule(passed_on, special=None, only_reshapes=True), "random_seed random_wrap random_unwrap"
    ),
    **_same(
        Rule(arrays.random_bits, special=None, is_kernel=True),
        "random_bits random_split random_fold_in threefry2x32",
    ),
}
