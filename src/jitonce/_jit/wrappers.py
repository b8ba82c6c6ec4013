"""Nodes for functions under `jitonce.jit` and `jax.jit`."""

import weakref
from collections.abc import Hashable, Sequence
from typing import Any

from jitonce._capture import kinds
from jitonce._capture.codegen import FunctionWriter
from jitonce._capture.facts import CodeFacts
from jitonce._capture.frameworks import is_framework_function
from jitonce._capture.names import is_dunder
from jitonce._capture.node import CopyContext, Edge, InputRole, Node
from jitonce._capture.objects import Opaque
from jitonce._compat import core
from jitonce._jit.jit import Jitted, with_options
from jitonce._jit.options import JitOptions
from jitonce._programs.key import constant_token


def _own_attributes(jitted: object) -> list[str]:
    return [name for name in vars(jitted) if not (is_dunder(name) or name in core.JIT_MEMBERS)]


class JittedNode(Node):
    """A function under `jitonce.jit`, compared by that function, its options and its attributes."""

    returnable = is_one_object = True

    def __init__(self, jitted: Jitted[..., Any], role: InputRole, facts: CodeFacts) -> None:
        self.options = jitted._options
        self._describe(jitted, jitted.__wrapped__, self.options.key)

    def _describe(self, jitted: object, function: object, options: Hashable) -> None:
        self.size = len(vars(jitted))
        self.attributes = _own_attributes(jitted)
        self.token = options, *self.attributes
        self.edges = [Edge(function, "")]
        self.edges += [Edge(vars(jitted)[name], f".{name}") for name in self.attributes]

    def _attribute_checks(self, name: str, writer: FunctionWriter) -> list[str]:
        writer.require(f"len({name}.__dict__) == {self.size}")
        return [f"{name}.__dict__[{attribute!r}]" for attribute in self.attributes]

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        writer.require_type(name, Jitted)
        writer.require(f"{name}._options.key == {writer.constant(self.token[0])}")
        return [f"{name}.__wrapped__", *self._attribute_checks(name, writer)]

    def make(self, ctx: CopyContext) -> Jitted[..., Any]:
        function, *values = self.copies(ctx)
        copy = with_options(function, self.options)
        vars(copy).update(zip(self.attributes, values))
        return copy


_jax_options: "weakref.WeakKeyDictionary[object, Hashable]" = weakref.WeakKeyDictionary()


def _options_token(jitted: object) -> Hashable:
    token = _jax_options.get(jitted)
    if token is None:
        token = _jax_options[jitted] = constant_token(core.jit_options(jitted))
    return token


class _JaxJitNode(JittedNode):
    """A `jax.jit`. Its copy is a `jitonce.jit`, since a new `jax.jit` would compile anew."""

    def __init__(self, jitted: object) -> None:
        chosen, placement = core.jit_options(jitted)
        self.options, self.uncopyable = JitOptions(chosen), bool(placement)
        self._describe(jitted, core.jit_function(jitted), _options_token(jitted))

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        writer.require_type(name, core.JitFunction)
        writer.require(f"{writer.call(_options_token, name)} == {writer.constant(self.token[0])}")
        return [writer.call(core.jit_function, name), *self._attribute_checks(name, writer)]


def _jax_jit_node(jitted: Any, role: InputRole, facts: CodeFacts) -> Node:
    if not is_framework_function(jitted):
        return _JaxJitNode(jitted)
    facts.learn_name(jitted.__name__)
    return Opaque(jitted, is_known=True)


kinds.registered[Jitted] = JittedNode
kinds.registered[core.JitFunction] = _jax_jit_node
