"""Traces a call on the user's own objects, as `jax.jit` would."""

import contextlib
import inspect
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax

from jitonce._capture.graph import Graph
from jitonce._compat import array_reads, core
from jitonce._compat.types import ClosedJaxpr
from jitonce._jit import in_place, results, trace_scope
from jitonce._jit.call import Call, rebuild
from jitonce._jit.options import for_each_leaf

_FLAT = inspect.Signature([inspect.Parameter("leaves", inspect.Parameter.VAR_POSITIONAL)])

# The arrays whose content some trace has read. JAX's caches may hide that from a later trace.
concrete: "weakref.WeakValueDictionary[int, object]" = weakref.WeakValueDictionary()


class Trace(NamedTuple):
    """The jaxpr of a call, and how to rebuild its result. It holds no tracer of its own."""

    jaxpr: ClosedJaxpr
    packing: results.Packing
    out_shardings: tuple[object, ...] | None  # for each output, if the option was given


class TraceResult(NamedTuple):
    """What the function returned while it was traced."""

    result: object
    leaves: list[object]
    packing: results.Packing


def evaluate(call: Call, graph: Graph, leaves: Sequence[object]) -> TraceResult:
    """Calls the function, under a trace that is in progress, with these passed leaves."""
    copy = rebuild(graph, leaves)
    function, args, kwargs = copy[0]
    with trace_scope.entered(), in_place.protecting_arguments(graph, call.options.bodies):
        result = function(*args, **kwargs)
    outputs, packing = results.pack(result, [copy[index] for index in graph.returnable])
    in_place.check_nnx_updates(graph, copy, leaves, outputs)
    return TraceResult(result, outputs, packing)


def trace(call: Call, graph: Graph, leaves: Sequence[object]) -> Trace:
    found: list[Any] = []

    def flat(*tracers: object) -> list[object]:
        result, outputs, packing = evaluate(call, graph, tracers)
        if (shardings := call.options.others.get("out_shardings")) is not None:
            shardings = tuple(for_each_leaf("out_shardings", shardings, result, outputs))
        found[:] = packing, shardings
        return outputs

    trace_scope.note(graph)
    captured = graph.at(graph.captured)
    watch = array_reads.watch() if captured and array_reads.can_watch() else None
    try:
        with watch or contextlib.nullcontext(captured) as reads:
            jaxpr = jax.make_jaxpr(named_after_call(flat, call, _FLAT))(*leaves)
    except Exception as error:
        _explain(error, graph)
        raise
    finally:
        # An array that is none of the graph's may have been computed from any of them.
        is_known = set(map(id, captured)).issuperset(map(id, reads))
        concrete.update((id(array), array) for array in (reads if is_known else captured))
    return Trace(jaxpr, *found)


def named_after_call(
    function: Any, call: Call, signature: inspect.Signature | None = None
) -> Callable[..., Any]:
    """Gives `function` the name and source location of the user's, which JAX's messages show."""
    function.__name__ = function.__qualname__ = call.name
    function.__wrapped__ = call.function
    if signature is not None:
        function.__signature__ = signature
    return function


@contextlib.contextmanager
def naming_inputs(graph: Graph, constants: int) -> Iterator[None]:
    """Puts the user's names into JAX's errors about the inputs of a program."""
    try:
        yield
    except (TypeError, ValueError) as error:
        _rename(error, "inputs", ["a captured array"] * constants + passed_paths(graph))
        raise


def passed_paths(graph: Graph) -> list[str]:
    """The user's expression for each passed leaf, such as `params['w']`."""
    found = []
    for index in graph.passed:
        keys = core.key_paths(graph.originals[index]) if graph.nodes[index].is_tree else [""]
        found += [graph.path(index) + key for key in keys]
    return found


def _rename(error: Exception, parameter: str, paths: list[str]) -> list[str]:
    """Replaces each `parameter[i]` in a message by its path, and returns those paths."""
    named: list[str] = []

    def rename(match: re.Match[str]) -> str:
        named.extend(paths[int(match[1]) :][:1])
        return named[-1] if int(match[1]) < len(paths) else match[0]

    if error.args and type(error.args[0]) is str:
        pattern = rf"(?<![\w.]){parameter}\[(\d+)\]"
        error.args = re.sub(pattern, rename, error.args[0]), *error.args[1:]
    return list(dict.fromkeys(named))


def _explain(error: Exception, graph: Graph) -> None:
    """Puts the user's names for the arguments into JAX's message, and says what helps."""
    if not error.args or type(message := error.args[0]) is not str:
        return
    advice = None
    if type(error).__name__ == "TraceContextError" and "nnx.jit" not in message:
        advice = in_place.NNX_ADVICE
    elif core.needs_concrete_value(error) or "when tracing" in message:
        paths = passed_paths(graph)
        names = _rename(error, "leaves", paths) or (paths if len(paths) == 1 else [])
        if paths and core.needs_concrete_value(error) and "jitonce.static" not in message:
            subject = ", ".join(f"`{name}`" for name in names) or "An argument"
            advice = (
                f"{subject} {'are' if len(names) > 1 else 'is'} traced. If the function needs the "
                "value itself, pass `jitonce.static(value)`, or list it in `static_argnums`."
            )
    if advice:
        error.args = f"{error.args[0]}\n{advice}", *error.args[1:]
