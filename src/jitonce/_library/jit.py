"""`jit`: `jax.jit`, keyed on the value of the function."""

import functools
import sys
import weakref
from collections.abc import Callable, Hashable, Sequence
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

import jax

from jitonce._compat import core
from jitonce._library import cache
from jitonce._library.call import NO_OPTIONS, PARAMETERS, Options, by_position
from jitonce._library.program import Again, Program, runs_programs, settle
from jitonce._library.results import Packed, unpack
from jitonce._library.stages import Lowered
from jitonce._origin import is_installed_constant
from jitonce._value import kinds
from jitonce._value.bytecode import Use
from jitonce._value.guard import Guard, compile_guard
from jitonce._value.node import Edge, Facts, Mode, Node, Parts
from jitonce._value.objects import Opaque
from jitonce._value.source import Source
from jitonce._value.tokens import constant_token
from jitonce._value.value import Value

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")


class Jitted(Generic[P, R]):
    """What `jitonce.jit` returns. It is cheap to make, and holds no compiled code of its own."""

    _passes_arguments_on = True

    def __init__(self, function: Callable[P, R], options: Options, hint: Hashable) -> None:
        self.__wrapped__ = function
        self.__doc__ = function.__doc__
        self.__module__ = getattr(function, "__module__", __name__)
        self._options = options
        self._hint = hint
        site = cache.sites.get(hint)
        self._guards: cache.Guards = () if site is None else site.guards

    @runs_programs
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        function = self.__wrapped__
        if kwargs:
            args = by_position(function, args, kwargs)  # type: ignore[assignment]
        for guard, program in self._guards:
            found = guard(function, args, kwargs)
            if found is not None:
                program.calls += 1
                try:
                    result = program.run(*found[0])
                except Exception as error:
                    if not (type(error) is Again or core.is_device_clash(error)):
                        raise
                    program.calls -= 1
                    break
                return result.build(result.leaves, found[1]) if type(result) is Packed else result
        result, value = self._read_and(lambda program: program.run, args, kwargs)
        own = value.at(value.returnable)
        return result.build(result.leaves, own) if type(result) is Packed else result

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """Lowers the function for these arguments, as `jax.jit(...).lower` does."""
        args = by_position(self.__wrapped__, args, kwargs)
        lowered, value = self._read_and(lambda program: program.lower, args, kwargs)
        return Lowered(lowered, self.__wrapped__, self._options, value)

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        """The shapes and dtypes of the result, without compiling."""
        args = by_position(self.__wrapped__, args, kwargs)
        shapes, value = self._read_and(
            lambda program: functools.partial(jax.eval_shape, program.run), args, kwargs
        )
        return unpack(shapes, value.at(value.returnable))

    @runs_programs
    def _read_and(
        self, action: Callable[[Program], Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Any, Value]:
        """The slow path: reads the call, and finds or makes its program."""
        function = self.__wrapped__
        while True:
            value, program = self._program(function, args, kwargs)
            program.calls += 1
            try:
                return action(program)(*value.at(value.leaves)), value
            except Again:
                program.calls -= 1
            except ValueError as error:
                if not (core.is_device_clash(error) and value.captured_leaves):
                    raise
                # `jax.jit` compiles captured arrays in, so their devices do not matter to it.
                concrete = value.demands.concrete | value.captured_leaves
                program.demand(value.demands._replace(concrete=concrete))

    def _program(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Value, Program]:
        options = self._options
        value, base, is_nested = settle(function, args, kwargs, options)
        site = cache.site_for(self._hint)
        watched = None if core.is_tracing() else site
        make = functools.partial(Program, self.__name__, value, base, is_nested, options, watched)
        if value.is_transient:
            return value, make()
        program = cache.programs.setdefault((value.key, options.key, is_nested), make)
        guard = compile_guard(value, PARAMETERS)
        if is_nested is not None:
            guard = functools.partial(_if_nested_is, is_nested, guard)
        self._guards = cache.with_guard(self._guards, guard, program)
        site.guards = cache.with_guard(site.guards, guard, program)
        return value, program

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> "Jitted[P, R]": ...
    @overload
    def __get__(
        self: "Jitted[Concatenate[Any, Q], R]", instance: object, owner: type | None = None
    ) -> "Jitted[Q, R]": ...
    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        if name in ("__name__", "__qualname__"):
            function = self.__wrapped__
            return getattr(getattr(function, "func", function), name, type(function).__name__)
        if name == "__annotations__":
            return self.__wrapped__.__annotations__
        raise AttributeError(f"a function under jitonce.jit has no attribute {name!r}")

    def __reduce__(self) -> Any:
        if _is_importable(self):
            return self.__qualname__
        return _jit_with, (self.__wrapped__, self._options.given if self._options.key else {})

    def __repr__(self) -> str:
        return f"jitonce.jit({self.__wrapped__!r})"


def _is_importable(jitted: Jitted[..., Any]) -> bool:
    found: Any = sys.modules.get(jitted.__module__)
    for name in jitted.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is jitted


def _if_nested_is(is_nested: bool, guard: Guard, *call: Any) -> Any:
    return guard(*call) if core.is_tracing() is is_nested else None


def _jit_with(function: Callable[P, R], options: dict[str, Any]) -> Jitted[P, R]:
    return jit(function, **options)


@overload
def jit(fn: Callable[P, R], /, **options: Any) -> Jitted[P, R]: ...
@overload
def jit(**options: Any) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(fn: Any = None, /, **options: Any) -> Any:
    """`jax.jit`, keyed on the value of `fn`: its code and all that it captures.

    The result is what `jax.jit(fn)` would give at that moment with JAX's caches empty, and it
    compiles only when something that shapes the program has changed. So it is fine to write

    >>> for scale in jnp.arange(3.0):
    ...     y = jitonce.jit(lambda x: scale * x)(jnp.ones(2))  # compiles once

    `options` are those of `jax.jit`. Also a decorator, with or without options, on methods too.
    """
    if fn is None:
        return functools.partial(jit, **options)
    if not callable(fn):
        raise TypeError(f"jitonce.jit needs a callable, but got {fn!r}")
    if not options:
        return Jitted(fn, NO_OPTIONS, cache.hint_for(fn))
    return with_options(fn, Options(options))


def with_options(function: Callable[P, R], options: Options) -> Jitted[P, R]:
    hint = cache.hint_for(function)
    return Jitted(function, options, hint if options.key is None else (hint, options.key))


class _JittedNode(Node):
    returnable = is_one_object = True

    def __init__(self, jitted: Jitted[..., Any], *_: Any) -> None:
        self.options = jitted._options
        self.token = self.options.key
        self.edges = [Edge(jitted.__wrapped__, "", use=Use.CALLED)]

    def guard(self, name: str, source: Source) -> Sequence[str]:
        source.require_type(name, Jitted)
        source.require(f"{name}._options.key == {source.constant(self.token)}")
        return [f"{name}.__wrapped__"]

    def make(self, parts: Parts) -> Any:
        return with_options(parts.child(0), self.options)


_jax_options: "weakref.WeakKeyDictionary[Any, Hashable]" = weakref.WeakKeyDictionary()


def _options_token(jitted: Any) -> Hashable:
    token = _jax_options.get(jitted)
    if token is None:
        token = _jax_options[jitted] = constant_token(core.jit_options(jitted))
    return token


class _JaxJitNode(_JittedNode):
    """A `jax.jit`. Its copy is a `jitonce.jit`, since a new `jax.jit` would compile anew."""

    shared_options = ("static_argnums", "static_argnames")

    def __init__(self, jitted: Any) -> None:
        *static, placement = core.jit_options(jitted)
        self.options = Options({k: v for k, v in zip(self.shared_options, static) if v})
        self.uncopyable = bool(placement)
        self.token = _options_token(jitted)
        self.edges = [Edge(core.jit_function(jitted), "", use=Use.CALLED)]

    def guard(self, name: str, source: Source) -> Sequence[str]:
        source.require_type(name, core.JitFunction)
        source.require(f"{source.call(_options_token, name)} == {source.constant(self.token)}")
        return [source.call(core.jit_function, name)]


def _jax_jit_node(jitted: Any, mode: Mode, use: Use, facts: Facts) -> Node:
    return Opaque(jitted) if is_installed_constant(jitted) else _JaxJitNode(jitted)


kinds.registered[Jitted] = _JittedNode
kinds.registered[core.JitFunction] = _jax_jit_node
