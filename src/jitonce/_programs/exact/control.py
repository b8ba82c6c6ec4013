"""The rules for calls, branches and loops."""

import functools
from collections.abc import Callable, Sequence
from typing import Protocol

from jitonce._compat import jaxprs
from jitonce._compat.types import AbstractValue
from jitonce._programs.exact import rereading
from jitonce._programs.exact.analysis import Analysis
from jitonce._programs.exact.arithmetic import one_of
from jitonce._programs.exact.arrays import row_of
from jitonce._programs.exact.context import DeclineReason, ExactContext
from jitonce._programs.exact.forms import NONE, STATIC, FoldStage, Form, Forms, XlaValue, join
from jitonce._programs.exact.host import HostExpr, HostValues
from jitonce._programs.exact.scope import EqnInScope, JaxprScope
from jitonce._programs.lifting import CallPath

_ALL_SPECIAL = (0, 1, 2)  # for a constant that goes on to operations that are not known here
_ON_CONSTANTS = (DeclineReason.BRANCH, DeclineReason.FOLDED, DeclineReason.UNKNOWN)

LoopFunction = Callable[[list[XlaValue]], list[XlaValue]]  # runs a loop's body or test on a state


class JaxprRunner(Protocol):
    """The part of the interpreter that these rules need to run an inner jaxpr."""

    analysis: Analysis
    values: HostValues

    def run(self, scope: JaxprScope, inputs: Sequence[XlaValue]) -> list[XlaValue]: ...


def call(interpreter: JaxprRunner, here: EqnInScope, bodies: list[JaxprScope]) -> list[XlaValue]:
    """The rule for a call, which XLA inlines."""
    folded = FoldStage.PERHAPS if jaxprs.may_hide_constants(here.eqn) else FoldStage.FROM_THE_START
    results = interpreter.run(
        bodies[0], [operand.no_earlier_than(folded) for operand in here.operands]
    )
    return [result.no_earlier_than(folded) for result in results]


def _cond(interpreter: JaxprRunner, here: EqnInScope, branches: list[JaxprScope]) -> list[XlaValue]:
    """The rule for `cond`. XLA may copy a constant into the branches, or make a select of them."""
    which, analysis = here.operands[0], interpreter.analysis
    operands = [operand.no_earlier_than(FoldStage.PERHAPS) for operand in here.operands[1:]]
    analysis.decline(which.exprs(*STATIC), DeclineReason.BRANCH, here.site)
    outcomes = []
    for branch in branches:
        branch = branch._replace(setting=branch.setting._replace(is_in_branch=True))
        outcomes.append(interpreter.run(branch, operands))
        analysis.note_results(branch, outcomes[-1], _ALL_SPECIAL)
    if which.expr is not None and which.folded is not FoldStage.PERHAPS:
        outcomes = [outcomes[int(interpreter.values[which.expr])]]
    is_settled = which.may_be(*STATIC)
    return [
        XlaValue(
            join(*[case.forms for case in cases]) if is_settled else one_of(cases),
            kernel=rereading.kernel_of_branches(cases),
        )
        for cases in zip(*outcomes)
    ]


def _scan(interpreter: JaxprRunner, here: EqnInScope, bodies: list[JaxprScope]) -> list[XlaValue]:
    (constants, carried), params = jaxprs.scan_inputs(here.eqn), here.eqn.params
    analysis, setting, end = interpreter.analysis, here.scope.setting, len(here.eqn.invars)
    is_unrolled = params["unroll"] != 1 or params["length"] < 2
    for length in here.operands[end:]:
        analysis.note_use(here, end, (0, 1))
        # An accelerator would have to be asked after each iteration whether there is another.
        if not setting.is_cpu or setting.is_spread:
            analysis.decline(length.exprs(*STATIC), DeclineReason.TRIP_COUNT, here.site)
    fixed = [operand.no_earlier_than(FoldStage.LATER) for operand in here.operands[:constants]]
    rows = [_row(interpreter, here, i, is_unrolled) for i in range(constants + carried, end)]
    stacked: list[XlaValue] = []
    decline_unrolled = functools.partial(_decline_unrolled, analysis, here)

    def iteration(state: list[XlaValue]) -> list[XlaValue]:
        inputs = [*fixed, *state, *rows]
        results = interpreter.run(bodies[0], decline_unrolled(inputs) if is_unrolled else inputs)
        results = decline_unrolled(results) if is_unrolled else results
        analysis.note_results(bodies[0], results, _ALL_SPECIAL if is_unrolled else None)
        stacked[:] = [XlaValue(row.forms if is_unrolled else {}) for row in results[carried:]]
        return results[:carried]

    final = _loop(interpreter, here, range(constants, constants + carried), iteration, is_unrolled)
    _keep_work_inside(analysis, here, bodies)
    return [*final, *stacked]


def _row(interpreter: JaxprRunner, here: EqnInScope, position: int, is_unrolled: bool) -> XlaValue:
    """Returns the value that one iteration of a `scan` gets of a scanned array."""
    array, label = here.operands[position], hash((id(here.eqn), position))
    ctx = ExactContext(here, interpreter.values)
    interpreter.analysis.note_use(here, position, _ALL_SPECIAL)
    if is_unrolled and array.may_be(Form.PARTLY, *STATIC):
        interpreter.analysis.decline(
            array.exprs(Form.PARTLY, *STATIC), DeclineReason.FOLDED, here.site
        )
        forms = join(array.forms, {Form.CONSTANT: NONE})
    elif is_unrolled or array.may_be(*STATIC):
        forms = row_of(ctx, position)
    else:
        forms = {}
    is_array = ctx.avals[position].ndim > 1  # which is reshaped from a slice
    return XlaValue(join(forms, {Form.RESHAPED: NONE} if is_array else {}), label=label)


def _while(interpreter: JaxprRunner, here: EqnInScope, bodies: list[JaxprScope]) -> list[XlaValue]:
    params, scopes = here.eqn.params, {scope.jaxpr: scope for scope in bodies}
    test, body = scopes[params["cond_jaxpr"]], scopes[params["body_jaxpr"]]
    middle = params["cond_nconsts"]
    start = middle + params["body_nconsts"]
    fixed = [operand.no_earlier_than(FoldStage.LATER) for operand in here.operands[:start]]

    def run_test(state: list[XlaValue]) -> list[XlaValue]:
        tested = [value._replace(forms=value.without(Form.BOUNDED)) for value in state]
        return interpreter.run(test, [*fixed[:middle], *tested])

    def advance(state: list[XlaValue]) -> list[XlaValue]:
        return interpreter.run(body, [*fixed[middle:], *state])

    is_unrolled = jaxprs.has_one_counter(here.eqn) and _may_end_at_once(
        interpreter, here, here.operands[start:], run_test, advance
    )

    def iteration(state: list[XlaValue]) -> list[XlaValue]:
        analysis = interpreter.analysis
        if is_unrolled:
            results = _decline_unrolled(
                analysis, here, advance(_decline_unrolled(analysis, here, state))
            )
        else:
            results = advance(state)
        analysis.decline(
            run_test(state)[0].exprs(Form.CONSTANT), DeclineReason.TRIP_COUNT, here.site
        )
        analysis.note_results(body, results, _ALL_SPECIAL if is_unrolled else None)
        if jaxprs.opened(test.jaxpr).outvars[0].aval.shape:  # Under `vmap` each iteration selects.
            for result in results:
                analysis.decline(result.exprs(*STATIC), DeclineReason.MERGED, here.site)
        return results

    final = _loop(interpreter, here, range(start, len(here.operands)), iteration, is_unrolled)
    _keep_work_inside(interpreter.analysis, here, bodies)
    return final


def _decline_unrolled(
    analysis: Analysis, here: EqnInScope, values: Sequence[XlaValue]
) -> list[XlaValue]:
    """Declines the data behind `values`, which pass between iterations of an unrolled loop.

    Those iterations may share a kernel, and read each other's sums, so the values are returned with
    `Form.REREAD`.
    """
    for value in values:
        analysis.decline(
            value.kernel.data | value.exprs(Form.DOWNSTREAM), DeclineReason.FUSED, here.site
        )
    return [value._replace(forms=join(value.forms, {Form.REREAD: NONE})) for value in values]


def _keep_work_inside(analysis: Analysis, here: EqnInScope, bodies: list[JaxprScope]) -> None:
    """Declines a loop's data if, as arguments, they have made XLA move work out of a loop.

    XLA moves work on constants out of a loop only if that also keeps a variable unchanged. An
    argument may be the first such variable, and the work is then folded and fused otherwise. Only
    the executable shows that, so data are declined once it has been seen.
    """

    def is_inside(path: CallPath) -> bool:
        return any(path[: len(body.path)] == body.path for body in bodies)

    if not any(map(is_inside, analysis.constant_work)):
        return
    if here.scope.setting.has_hoisted:
        inner = [use.expr for (path, _), use in analysis.uses.items() if is_inside(path)]
        outer = [operand.exprs(*STATIC) for operand in here.operands]
        analysis.decline(NONE.union(inner, *outer), DeclineReason.HOISTED, here.site)
    else:
        analysis.risks_hoisting = True


def _may_end_at_once(
    interpreter: JaxprRunner,
    here: EqnInScope,
    initial: list[XlaValue],
    run_test: LoopFunction,
    advance: LoopFunction,
) -> bool:
    """Whether XLA may unroll a `while`. It also declines the constants that decide this.

    XLA tries a counted loop's first two tests, and unrolls a loop that ends by then.
    """
    analysis, values = interpreter.analysis, interpreter.values
    trial = interpreter.analysis = analysis.trial()
    tests = run_test(initial)
    if is_counted := tests[0].may_be(*STATIC):
        tests += [test for test in run_test(advance(initial)) if test.may_be(*STATIC)]
    interpreter.analysis = analysis
    if not is_counted:
        return False
    outcomes = [values[test.expr].all() for test in tests if test.expr is not None]
    reasons = (DeclineReason.BRANCH,) if len(outcomes) == len(tests) else _ON_CONSTANTS
    deciding = [expr for expr, (reason, _) in trial.declined.items() if reason in reasons]
    exprs = frozenset(deciding).union(*[test.exprs(*STATIC) for test in tests])
    if not here.scope.setting.is_cpu:  # A known count spares each iteration a wait for the device.
        exprs = NONE.union(*[expr.sources for expr in exprs])
    analysis.decline(exprs, DeclineReason.TRIP_COUNT, here.site)
    return len(outcomes) < len(tests) or not all(outcomes)


def _loop(
    interpreter: JaxprRunner,
    here: EqnInScope,
    positions: range,
    iteration: LoopFunction,
    is_unrolled: bool,
) -> list[XlaValue]:
    """Runs a loop's body until the forms of its state stop changing, and returns that state.

    XLA sees through a loop's state only if that never changes, or the loop is unrolled.
    """
    if is_unrolled:
        _decline_unrolled(interpreter.analysis, here, here.operands)
    initial = [here.operands[position] for position in positions]
    # A unique expression marks each carried value, to show whether the body returns it as it is.
    marks = [{Form.CARRIED: frozenset([HostExpr()])} for _ in positions]
    for mark, first, position in zip(marks, initial, positions):
        if first.may_be(*STATIC) and _is_integer(here.eqn.invars[position].aval):
            mark[Form.BOUNDED] = first.exprs(*STATIC)  # LLVM may work out a counter's range
    labels = [hash((id(here.eqn), position)) for position in positions]

    def seen_through(first: XlaValue, last: XlaValue, mark: Forms, so_far: Forms) -> Forms:
        if is_unrolled:
            return join(so_far, last.forms)
        stays = mark[Form.CARRIED] <= last.exprs(Form.CARRIED)
        return first.forms if stays or _may_be_equal(first, last, interpreter.values) else so_far

    def relevant(state: list[Forms]) -> list[Forms]:
        return [
            XlaValue(forms).without(Form.CARRIED, Form.DOWNSTREAM, Form.REREAD) for forms in state
        ]

    state: list[Forms] = [value.forms if is_unrolled else {} for value in initial]
    while True:
        results = iteration(
            [XlaValue(join(*both), label=n) for *both, n in zip(state, marks, labels)]
        )
        earlier, state = state, list(map(seen_through, initial, results, marks, state))
        if relevant(state) == relevant(earlier):
            break
    for position, forms in zip(positions, state):
        interpreter.analysis.note_use(here, position, _ALL_SPECIAL if forms else None)
    return [XlaValue(forms, label=label) for forms, label in zip(state, labels)]


def _is_integer(aval: AbstractValue) -> bool:
    return getattr(getattr(aval, "dtype", None), "kind", None) in ("i", "u")


def _may_be_equal(first: XlaValue, last: XlaValue, values: HostValues) -> bool:
    """Whether both values may be the same constant."""
    if first.expr is None or last.expr is None or first.expr.sources or last.expr.sources:
        return first.may_be(*STATIC) and last.may_be(*STATIC)
    a, b = values[first.expr], values[last.expr]
    return bool(((a == b) | (a != a)).all())


CONTROL_FLOW = {"cond": _cond, "scan": _scan, "while": _while}
