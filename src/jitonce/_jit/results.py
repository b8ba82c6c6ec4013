"""Carries a traced function's result across a program, whatever it holds.

Arrays are the program's outputs. The rest is rebuilt around them by a generated function, with the
caller's own objects wherever the trace returned those of its call: a model's gradient must have the
very tree structure that the model has.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from jitonce._capture import kinds
from jitonce._capture.codegen import FunctionWriter, as_tuple
from jitonce._capture.node import InputRole
from jitonce._capture.objects import dict_slot, module_fields
from jitonce._capture.referents import holds_tracer
from jitonce._compat import core, libraries
from jitonce._programs.tokens import ATOMS

# Takes what the program has returned, and the caller's own objects.
ResultBuilder = Callable[[Any, Sequence[object]], Any]


class Packing(NamedTuple):
    """How to make a result from a program's outputs."""

    build: ResultBuilder | None  # None if the program returns it as it is
    statics: Sequence[object] = ()  # the other objects that `build` holds
    own: Sequence[int] = ()  # which of the caller's objects it takes, by position


def pack(result: object, own: Sequence[object]) -> tuple[list[object], Packing]:
    """Splits `result` into its arrays and a `Packing` that puts it together again.

    `own` are the objects of the call that the result may hold.
    """
    if kinds.is_traced(result, InputRole.PASSED):
        return [result], Packing(None)
    structure: Any
    leaves, structure = jax.tree_util.tree_flatten(result, is_leaf=_is_registered)
    if all(kinds.is_traced(leaf, InputRole.PASSED) for leaf in leaves):
        if len(leaves) == 1:
            return leaves, Packing(lambda output, _: structure.unflatten((output,)))
        if type(result) is tuple and structure.num_nodes == len(leaves) + 1 == len(result) + 1:
            return leaves, Packing(None)
        return leaves, Packing(lambda outputs, _: structure.unflatten(outputs))
    packer = _Packer(own)
    expression = packer.visit(result, InputRole.PASSED)
    names = [f"leaf{position}" for position in range(len(packer.leaves))]
    packer.writer.lines.insert(0, f"{names[0] if len(names) == 1 else as_tuple(names)} = outputs")
    build = packer.writer.function(("outputs", "own"), expression, catches_errors=False)
    return packer.leaves, Packing(build, packer.statics, packer.taken)


def _is_registered(value: Any) -> bool:
    """Whether `pack` must stop flattening here: at all but plain tuples, lists, dicts and None."""
    cls = type(value)
    if cls is tuple or cls is list or value is None:
        return False
    if cls is dict:
        return not ATOMS.issuperset(map(type, value))
    return not core.is_named_tuple(value) or core.pytree_rule(cls) is not None


class _Packer:
    """Writes the function that rebuilds a result, and collects the result's arrays."""

    def __init__(self, own: Sequence[object]) -> None:
        self.own = {id(item): position for position, item in enumerate(own)}
        self.writer = FunctionWriter()
        self.leaves: list[object] = []
        self.statics: list[object] = []
        self.taken: list[int] = []

    def visit(self, value: object, role: InputRole) -> str:
        if value is None:
            return "None"
        if kinds.is_traced(value, role) and (role.is_passed or isinstance(value, core.Tracer)):
            self.leaves.append(value)
            return f"leaf{len(self.leaves) - 1}"
        is_tree = kinds.is_container(value)
        if id(value) in self.own and not (is_tree and role.is_passed):
            self.taken.append(self.own[id(value)])
            return f"own[{self.taken[-1]}]"
        if not is_tree:
            if holds_tracer(value):
                name = type(value).__name__
                raise TypeError(
                    f"the result holds traced values inside a {name}, which is not a pytree, so "
                    f"they would be lost. Return the arrays, or make {name} a pytree: an "
                    "`eqx.Module`, a named tuple, or `jax.tree_util.register_dataclass`."
                )
            return self.static(value)
        before, lines = len(self.leaves) + len(self.taken), len(self.writer.lines)
        expression = self.container(value, role)
        if len(self.leaves) + len(self.taken) == before and not role.is_passed:
            del self.writer.lines[lines:]
            return self.static(value)
        return self.writer.let(expression)

    def static(self, value: object) -> str:
        if type(value) not in ATOMS:
            self.statics.append(value)
        return self.writer.constant(value)

    def container(self, value: Any, role: InputRole) -> str:
        writer, cls = self.writer, type(value)
        if cls is dict:
            keys = sorted(value) if role.is_passed else list(value)
            items = [
                f"{self.visit(k, InputRole.STATIC)}: {self.visit(value[k], role)}" for k in keys
            ]
            return "{" + ", ".join(items) + "}"
        rule = core.pytree_rule(cls)
        if cls in (tuple, list) or rule is None:
            parts = as_tuple([self.visit(item, role) for item in value])
            if cls is tuple or cls is list:
                return parts if cls is tuple else f"[{parts[1:-1]}]"
            return writer.call(tuple.__new__, writer.constant(cls), parts)
        if (fields := libraries.equinox_fields(cls)) is not None:
            inner = InputRole.MODULE if role.is_passed else role
            items = [
                f"{name!r}: "
                f"{self.visit(item, InputRole.CAPTURED if fields.get(name, True) else inner)}"
                for name, item in module_fields(value, fields).items()
            ]
            # Written out, to spare a Python call for each of a model's many layers.
            module = writer.let(writer.call(object.__new__, writer.constant(cls)))
            writer.lines.append(writer.call(dict_slot(cls).set, module, f"{{{', '.join(items)}}}"))
            return module
        children, metadata = rule[0](value)
        parts = as_tuple([self.visit(child, role) for child in children])
        if isinstance(value, jax.tree_util.Partial):
            metadata = value.func  # the same function, without the wrapper that JAX hashes
        return writer.call(rule[1], self.visit(metadata, InputRole.CAPTURED), parts)
