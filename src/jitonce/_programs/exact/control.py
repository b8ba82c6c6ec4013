"""The rules for calls, branches and loops."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from jitonce._compat import jaxprs
from jitonce._programs.exact import rereading
from jitonce._programs.exact.analysis import Analysis
from jitonce._programs.exact.arithmetic import one_of
from jitonce._programs.exact.arrays import row_of
from jitonce._programs.exact.context import DeclineReason, ExactContext
from jitonce._programs.exact.forms import NONE, STATIC, Folded, Form, Forms, XlaValue, join
from jitonce._programs.exact.host import HostExpr, Values
from jitonce._programs.exact.scope import Application, JaxprScope
from jitonce._programs.lifting import CallPath

_ALL_SPECIAL = (0, 1, 2)  # for a constant that goes on to operations that are not known here
_ON_CONSTANTS = (DeclineReason.BRANCH, DeclineReason.FOLDED, DeclineReason.UNKNOWN)

Turn = Callable[[list[XlaValue]], list[XlaValue]]


class JaxprRunner(Protocol):
    findings: Analysis
    values: Values

    def run(self, scope: JaxprScope, inputs: Sequence[XlaValue]) -> list[XlaValue]: ...


def call(interpreter: JaxprRunner, here: Application, bodies: list[JaxprScope]) -> list[XlaValue]:
    """XLA puts the body in the place of the call."""
    folded = Folded.PERHAPS if jaxprs.may_hide_constants(here.eqn) else Folded.FROM_THE_START
    results = interpreter.run(bodies[0], [operand.at_best(folded) for operand in here.operands])
    return [result.at_best(folded) for result in results]


def _cond(
    interpreter: JaxprRunner, here: Application, branches: list[JaxprScope]
) -> list[XlaValue]:
    """XLA may copy a constant into the branches, and may put a select in their place."""
    which, findings = here.operands[0], interpreter.findings
    operands = [operand.at_best(Folded.PERHAPS) for operand in here.operands[1:]]
    findings.decline(which.nodes(*STATIC), DeclineReason.BRANCH, here.site)
    outcomes = []
    for branch in branches:
        branch = branch._replace(setting=branch.setting._replace(is_in_branch=True))
        outcomes.append(interpreter.run(branch, operands))
        findings.enter_results(branch, outcomes[-1], _ALL_SPECIAL)
    if which.node is not None and which.folded is not Folded.PERHAPS:
        outcomes = [outcomes[int(interpreter.values[which.node])]]
    is_settled = which.may_be(*STATIC)
    return [
        XlaValue(
            join(*[case.forms for case in cases]) if is_settled else one_of(cases),
            kernel=rereading.either(cases),
        )
        for cases in zip(*outcomes)
    ]


def _scan(interpreter: JaxprRunner, here: Application, bodies: list[JaxprScope]) -> list[XlaValue]:
    (constants, carried), params = jaxprs.scan_inputs(here.eqn), here.eqn.params
    findings, setting, end = interpreter.findings, here.scope.setting, len(here.eqn.invars)
    is_unrolled = params["unroll"] != 1 or params["length"] < 2
    for length in here.operands[end:]:
        findings.enter(here, end, (0, 1))
        # An accelerator would have to be asked after each turn whether there is another.
        if not setting.is_cpu or setting.is_spread:
            findings.decline(length.nodes(*STATIC), DeclineReason.TURNS, here.site)
    fixed = [operand.at_best(Folded.LATER) for operand in here.operands[:constants]]
    rows = [_row(interpreter, here, i, is_unrolled) for i in range(constants + carried, end)]
    stacked: list[XlaValue] = []
    written_out = functools.partial(_written_out, findings, here)

    def turn(state: list[XlaValue]) -> list[XlaValue]:
        inputs = [*fixed, *state, *rows]
        results = interpreter.run(bodies[0], written_out(inputs) if is_unrolled else inputs)
        results = written_out(results) if is_unrolled else results
        findings.enter_results(bodies[0], results, _ALL_SPECIAL if is_unrolled else None)
        stacked[:] = [XlaValue(row.forms if is_unrolled else {}) for row in results[carried:]]
        return results[:carried]

    final = _loop(interpreter, here, range(constants, constants + carried), turn, is_unrolled)
    _keep_work_inside(findings, here, bodies)
    return [*final, *stacked]


def _row(interpreter: JaxprRunner, here: Application, position: int, is_unrolled: bool) -> XlaValue:
    """What one turn of a `scan` gets of an array."""
    array, label = here.operands[position], hash((id(here.eqn), position))
    interpreter.findings.enter(here, position, _ALL_SPECIAL)
    if is_unrolled and array.may_be(Form.PARTLY, *STATIC):
        interpreter.findings.decline(
            array.nodes(Form.PARTLY, *STATIC), DeclineReason.FOLDED, here.site
        )
        forms = join(array.forms, {Form.CONSTANT: NONE})
    elif is_unrolled or array.may_be(*STATIC):
        forms = row_of(ExactContext(here, interpreter.values), position)
    else:
        forms = {}
    is_array = here.eqn.invars[position].aval.ndim > 1  # which is reshaped from a slice
    return XlaValue(join(forms, {Form.RESHAPED: NONE} if is_array else {}), label=label)


def _while(interpreter: JaxprRunner, here: Application, bodies: list[JaxprScope]) -> list[XlaValue]:
    params, scopes = here.eqn.params, {scope.jaxpr: scope for scope in bodies}
    test, body = scopes[params["cond_jaxpr"]], scopes[params["body_jaxpr"]]
    middle = params["cond_nconsts"]
    start = middle + params["body_nconsts"]
    fixed = [operand.at_best(Folded.LATER) for operand in here.operands[:start]]

    def goes_on(state: list[XlaValue]) -> list[XlaValue]:
        tested = [value._replace(forms=value.without(Form.BOUNDED)) for value in state]
        return interpreter.run(test, [*fixed[:middle], *tested])

    def advance(state: list[XlaValue]) -> list[XlaValue]:
        return interpreter.run(body, [*fixed[middle:], *state])

    is_unrolled = jaxprs.has_one_counter(here.eqn) and _may_end_at_once(
        interpreter, here, here.operands[start:], goes_on, advance
    )

    def turn(state: list[XlaValue]) -> list[XlaValue]:
        findings = interpreter.findings
        if is_unrolled:
            results = _written_out(findings, here, advance(_written_out(findings, here, state)))
        else:
            results = advance(state)
        findings.decline(goes_on(state)[0].nodes(Form.CONSTANT), DeclineReason.TURNS, here.site)
        findings.enter_results(body, results, _ALL_SPECIAL if is_unrolled else None)
        if jaxprs.opened(test.jaxpr).outvars[0].aval.shape:  # Under `vmap` each turn selects.
            for result in results:
                findings.decline(result.nodes(*STATIC), DeclineReason.MERGED, here.site)
        return results

    final = _loop(interpreter, here, range(start, len(here.operands)), turn, is_unrolled)
    _keep_work_inside(interpreter.findings, here, bodies)
    return final


def _written_out(
    findings: Analysis, here: Application, values: Sequence[XlaValue]
) -> list[XlaValue]:
    """The turns of a loop that is written out may share a kernel, and read each other's sums."""
    for value in values:
        findings.decline(
            value.kernel.data | value.nodes(Form.DOWNSTREAM), DeclineReason.FUSED, here.site
        )
    return [value._replace(forms=join(value.forms, {Form.REREAD: NONE})) for value in values]


def _keep_work_inside(findings: Analysis, here: Application, bodies: list[JaxprScope]) -> None:
    """XLA moves work on constants out of a loop only if that also keeps a variable unchanged.

    An argument may be the first such variable, and the work is then folded and fused otherwise.
    Only the executable shows that, so data are declined once it has been seen.
    """

    def is_inside(path: CallPath) -> bool:
        return any(path[: len(body.path)] == body.path for body in bodies)

    if not any(map(is_inside, findings.constant_work)):
        return
    if here.scope.setting.has_hoisted:
        inner = [entry.node for (path, _), entry in findings.entries.items() if is_inside(path)]
        outer = [operand.nodes(*STATIC) for operand in here.operands]
        findings.decline(NONE.union(inner, *outer), DeclineReason.HOISTED, here.site)
    else:
        findings.risks_hoisting = True


def _may_end_at_once(
    interpreter: JaxprRunner,
    here: Application,
    initial: list[XlaValue],
    goes_on: Turn,
    advance: Turn,
) -> bool:
    """XLA tries a counted loop's first two tests, and writes out a loop that ends by then."""
    findings, values = interpreter.findings, interpreter.values
    trial = interpreter.findings = findings.trial()
    tests = goes_on(initial)
    if is_counted := tests[0].may_be(*STATIC):
        tests += [test for test in goes_on(advance(initial)) if test.may_be(*STATIC)]
    interpreter.findings = findings
    if not is_counted:
        return False
    outcomes = [values[test.node].all() for test in tests if test.node is not None]
    reasons = (DeclineReason.BRANCH,) if len(outcomes) == len(tests) else _ON_CONSTANTS
    deciding = [node for node, (reason, _) in trial.declined.items() if reason in reasons]
    nodes = frozenset(deciding).union(*[test.nodes(*STATIC) for test in tests])
    if not here.scope.setting.is_cpu:  # A known count spares a wait for the device on each turn.
        nodes = NONE.union(*[node.sources for node in nodes])
    findings.decline(nodes, DeclineReason.TURNS, here.site)
    return len(outcomes) < len(tests) or not all(outcomes)


def _loop(
    interpreter: JaxprRunner, here: Application, positions: range, turn: Turn, is_unrolled: bool
) -> list[XlaValue]:
    """XLA sees through a loop's state only if that never changes, or the loop is written out."""
    if is_unrolled:
        _written_out(interpreter.findings, here, here.operands)
    initial = [here.operands[position] for position in positions]
    marks = [{Form.CARRIED: frozenset([HostExpr()])} for _ in positions]
    for mark, first, position in zip(marks, initial, positions):
        if first.may_be(*STATIC) and _is_integer(here.eqn.invars[position].aval):
            mark[Form.BOUNDED] = first.nodes(*STATIC)  # LLVM may work out a counter's range
    labels = [hash((id(here.eqn), position)) for position in positions]

    def seen_through(first: XlaValue, last: XlaValue, mark: Forms, so_far: Forms) -> Forms:
        if is_unrolled:
            return join(so_far, last.forms)
        stays = mark[Form.CARRIED] <= last.nodes(Form.CARRIED)
        return first.forms if stays or _may_be_equal(first, last, interpreter.values) else so_far

    def telling(state: list[Forms]) -> list[Forms]:
        return [
            XlaValue(forms).without(Form.CARRIED, Form.DOWNSTREAM, Form.REREAD) for forms in state
        ]

    state: list[Forms] = [value.forms if is_unrolled else {} for value in initial]
    while True:
        results = turn([XlaValue(join(*both), label=n) for *both, n in zip(state, marks, labels)])
        earlier, state = state, list(map(seen_through, initial, results, marks, state))
        if telling(state) == telling(earlier):
            break
    for position, forms in zip(positions, state):
        interpreter.findings.enter(here, position, _ALL_SPECIAL if forms else None)
    return [XlaValue(forms, label=label) for forms, label in zip(state, labels)]


def _is_integer(aval: Any) -> bool:
    return getattr(getattr(aval, "dtype", None), "kind", None) in ("i", "u")


def _may_be_equal(first: XlaValue, last: XlaValue, values: Values) -> bool:
    """Whether both may be one constant."""
    if first.node is None or last.node is None or first.node.sources or last.node.sources:
        return first.may_be(*STATIC) and last.may_be(*STATIC)
    a, b = values[first.node], values[last.node]
    return bool(((a == b) | (a != a)).all())


FLOWS = {"cond": _cond, "scan": _scan, "while": _while}
