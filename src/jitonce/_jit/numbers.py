"""Makes arguments of the numbers that vary between traces, where that changes no bit."""

import functools
import logging
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from jitonce._compat import devices
from jitonce._compat.hlo import XlaChoices
from jitonce._compat.types import ClosedJaxpr
from jitonce._programs.data import MAX_DATA, DatumKind, data_of
from jitonce._programs.family import Family, FamilyVersion, rewrite
from jitonce._programs.outline import KeyPurpose, Outline, outline_of
from jitonce._programs.program import Program, number_families
from jitonce._programs.self_test import lifting_failure
from jitonce._programs.tokens import Equal, Key

_BYTES_PER_EQUATION = 2**10
_log = logging.getLogger("jitonce.jit")


class LiftRequest(NamedTuple):
    """A traced program whose varying numbers may be lifted."""

    jaxpr: ClosedJaxpr  # whose captured arrays are inputs already
    inputs: Sequence[Any]
    context: Hashable  # all else that its program depends on
    is_spread: bool  # whether it names its devices, or may run on several


def program_for(
    request: LiftRequest,
    as_traced: Callable[[], Program],
    make: Callable[[ClosedJaxpr, int, Hashable], Program],
) -> tuple[Program, list[Any]]:
    """Returns a program for the request, and the lifted numbers that it takes ahead of the inputs.

    `as_traced` gives the program with nothing lifted. `make(jaxpr, count, key)` gives the program
    of a jaxpr with `count` more inputs, and caches it under `key`.
    """
    outline = outline_of(request.jaxpr, KeyPurpose.RUN)
    data = data_of(outline) if outline.data_count <= MAX_DATA else []
    if not data or any(datum.kind is not DatumKind.VALUE for datum in data):
        return as_traced(), []
    device = devices.device_for(request.inputs)
    foreign = [Equal(item) for part in outline.each() for item in part.parameters.foreign]
    key = Key(outline.key, request.context, device, request.is_spread, *foreign)
    family = number_families.setdefault(key, Family())
    family.calls += 1
    alive = {id(v): p for v in family.versions if (p := v.ready()) and not p.is_retired}
    versions = family.versions = tuple(v for v in family.versions if id(v) in alive)
    if (found := family.find(data)) is not None and id(found.version) in alive:
        return alive[id(found.version)], found.arguments
    if versions and not (family.can_lift and _is_exact_on(device)):
        return as_traced(), []
    pattern = family.next_pattern(data)
    setting = family.setting(device, request.is_spread)
    try:
        plan, _, numbers = made = rewrite(request.jaxpr, outline, data, pattern, setting)
        jaxpr = made.applied_to(request.jaxpr, outline)
    except Exception:  # If the fault is the program's own, JAX raises it as it compiles.
        _log.debug("a program is compiled as it is, after this error", exc_info=True)
        family.can_lift = False
        return as_traced(), []
    if numbers:
        program = make(jaxpr, len(numbers), object())
        program.as_traced = request.jaxpr
        if _has_loops(outline) or request.is_spread:
            if not family.has_lifted():
                family.note_first_choices(
                    XlaChoices(alive[id(versions[0])].executable(request.inputs))
                )
            if not family.admit(XlaChoices(program.executable([*numbers, *request.inputs])), plan):
                return as_traced(), []
    else:
        program = as_traced()
    size = _BYTES_PER_EQUATION * outline.equations
    # The program is held weakly, since its own table bounds how many there are.
    family.add(FamilyVersion(pattern, plan, weakref.ref(program), 0, size))
    number_families.put(key, family)
    return program, numbers


@functools.cache
def _is_exact_on(device: Any) -> bool:
    """Whether the self-test of lifting passes on this device."""
    return lifting_failure(device) is None


def _has_loops(outline: Outline) -> bool:
    return any(e.primitive.name in ("scan", "while") for part in outline.each() for e in part.eqns)
