"""`jit`: `jax.jit`, compiling once for each distinct program."""

import functools
import sys
from collections.abc import Callable, Hashable
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from jitonce._compat import core
from jitonce._jit import cache, cache_miss, checking, scope
from jitonce._jit.call import Call
from jitonce._jit.options import NO_OPTIONS, Options, by_position
from jitonce._jit.stages import Lowered, Staging, Traced
from jitonce._programs.program import CacheMiss

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")


class _Forwarded(str):
    """A class's `__doc__` or `__module__`, which on an instance is that of its function."""

    name: str

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else getattr(instance.__wrapped__, self.name, str(self))

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __reduce__(self) -> Any:
        return str, (str(self),)


class Jitted(Generic[P, R]):
    __doc__ = _Forwarded("What `jitonce.jit` returns. It is cheap to make, and holds no program.")
    __module__ = _Forwarded(__name__)

    # In slots, so that `functools.wraps` does not copy them.
    __slots__ = ("__dict__", "__weakref__", "__wrapped__", "_hint", "_options", "_shortcuts")
    _is_jitted = True  # for the modules that cannot import this class

    def __init__(self, function: Callable[P, R], options: Options, hint: Hashable) -> None:
        self.__wrapped__ = function
        self._options = options
        self._hint = hint
        site = cache.sites.get(hint)
        self._shortcuts = () if site is None or checking.IS_ON else site.shortcuts

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        function = self.__wrapped__
        if kwargs and self._options.moves_keywords:
            args = by_position(function, args, kwargs)  # type: ignore[assignment]
        for shortcut in self._shortcuts:
            found = shortcut.guard(function, args, kwargs)
            if found is not None:
                entry = shortcut.entry
                try:
                    variant = entry.variant or entry.pick(found[0])
                    outputs = variant.run(*found[0])
                except (CacheMiss, ValueError, RuntimeError, FloatingPointError) as error:
                    if cache_miss.is_worth_retrying(error):
                        continue
                    raise
                entry.calls += 1
                return outputs if variant.build is None else variant.build(outputs, found[1])
        return self._resolve(Call(function, args, kwargs, self._options))

    def _resolve(self, call: Call) -> Any:
        if core.jit_is_disabled():
            return call.run_eagerly()
        site = cache.site_for(self._hint)
        try:
            result, shortcut = cache_miss.resolve(
                call, site, dict.fromkeys(self._shortcuts + site.shortcuts)
            )
        except FloatingPointError as error:
            if not core.is_nan_found(error):
                raise
            call.run_eagerly()  # as JAX does, to stop in the line that made the NaN
            raise
        if shortcut is not None and not checking.IS_ON:
            # Two entries may pass one call. One with a single variant runs it unchecked, and JAX
            # takes a millisecond to refuse another shape, so those that pick are asked first.
            shortcuts = cache.with_shortcut(self._shortcuts, shortcut)
            self._shortcuts = tuple(sorted(shortcuts, key=lambda s: s.entry.variant is not None))
        return result

    def trace(self, /, *args: Any, **kwargs: Any) -> Traced:
        """Traces the function for these arguments, as `jax.jit(...).trace` does."""
        staging = self._staging(args, kwargs)
        return Traced(staging.stage(lambda jitted: jitted.trace), staging)

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """Lowers the function for these arguments, as `jax.jit(...).lower` does."""
        staging = self._staging(args, kwargs)
        return Lowered(staging.stage(lambda jitted: jitted.lower), staging)

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        """The shapes and dtypes of the result, without compiling."""
        return self._staging(args, kwargs).eval_shape()

    def _staging(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Staging:
        return Staging(Call(self.__wrapped__, args, kwargs, self._options), self)

    def clear_cache(self) -> None:
        """Makes the next call of this function, or of one rebuilt from its code, trace again."""
        for entry in list(cache.site_for(self._hint).entries):
            cache.entries.discard(entry.key, entry)
        for shortcut in self._shortcuts:
            cache.entries.discard(shortcut.entry.key, shortcut.entry)
        scope.renew()

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> "Jitted[P, R]": ...
    @overload
    def __get__(
        self: "Jitted[Concatenate[Any, Q], R]", instance: object, owner: type | None = None
    ) -> "Jitted[Q, R]": ...
    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        if name == "__wrapped__":  # not yet set, as in a copy that is being made
            raise AttributeError(name)
        function = self.__wrapped__
        if name in ("__name__", "__qualname__"):
            return getattr(getattr(function, "func", function), name, type(function).__name__)
        if name == "__annotations__":
            return function.__annotations__
        try:
            return getattr(function, "__dict__", {})[name]
        except KeyError:
            raise AttributeError(
                f"a function under jitonce.jit has no attribute {name!r}"
            ) from None

    def __reduce__(self) -> Any:
        # cloudpickle is the one pickler whose receiver does not import the script.
        pickler = sys._getframe(1).f_globals.get("__name__", "")
        if _is_importable(self) and not (
            self.__module__ == "__main__" and "cloudpickle" in pickler
        ):
            return self.__qualname__
        options = (
            {**self._options.stated, "pad": True} if self._options.pads else self._options.stated
        )
        return _jit_with, (self.__wrapped__, options), vars(self)

    def __repr__(self) -> str:
        return f"jitonce.jit({self.__wrapped__!r})"


def _is_importable(jitted: Jitted[..., Any]) -> bool:
    found: Any = sys.modules.get(jitted.__module__)
    for name in jitted.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is jitted


def _jit_with(function: Callable[P, R], options: dict[str, Any]) -> Jitted[P, R]:
    return jit(function, **options)


@overload
def jit(fn: Callable[P, R], /, **options: Any) -> Jitted[P, R]: ...
@overload
def jit(**options: Any) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(fn: Any = None, /, **options: Any) -> Any:
    """`jax.jit`, compiling once for each distinct program, however often `fn` is rebuilt.

    It gives `jax.jit`'s answer wherever that is right, and also notices changes in what `fn`
    captures. Captured arrays are arguments of the program. A captured Python number that varies
    costs a trace for each value, and mostly one more compile in all. `partial` spares both.

    - `fn`: any callable. Without it, `jit(**options)` is a decorator. It works on methods too.
    - `**options`: those of `jax.jit`, such as `static_argnames` or `donate_argnums`, and `pad`.
      With `pad=True`, calls whose sizes differ share padded executables, as under
      `reuse(pad=True)`. Floats may then differ from plain JAX's by rounding. It acts where `fn` is
      called outside any transformation, from JAX 0.7.2 on.

    Returns a callable that has `trace`, `lower`, `eval_shape` and `clear_cache`, as JAX's does.

    >>> with jitonce.watch(max_recompiles=0):
    ...     for scale in np.arange(3.0):
    ...         weights = jax.device_put(np.full(2, scale))
    ...         y = jitonce.jit(lambda x: weights * x)(1.5)
    >>> y.tolist()
    [3.0, 3.0]
    """
    if fn is None:
        return functools.partial(jit, **options)
    if not callable(fn):
        raise TypeError(f"jitonce.jit needs a callable, but got {fn!r}")
    if not options:
        return Jitted(fn, NO_OPTIONS, cache.hint_for(fn))
    jitted = with_options(fn, Options(options))
    if not jitted._shortcuts:  # otherwise they have been checked for this code
        jitted._options.check(fn)
    return jitted


def with_options(function: Callable[P, R], options: Options) -> Jitted[P, R]:
    hint = cache.hint_for(function)
    return Jitted(function, options, hint if options.key is None else (hint, options.key))
