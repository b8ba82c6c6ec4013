"""`jit`: `jax.jit`, compiling once for each distinct program."""

import functools
import sys
from collections.abc import Callable, Hashable
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from jitonce._compat import core, patches
from jitonce._jit import cache, cache_miss, checking, trace_scope
from jitonce._jit.call import Call
from jitonce._jit.options import NO_OPTIONS, JitOptions, by_position
from jitonce._jit.stages import Lowered, StagedCall, Traced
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

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


class Jitted(Generic[P, R]):
    __doc__ = _Forwarded("What `jitonce.jit` returns. It is cheap to make, and holds no program.")
    __module__ = _Forwarded(__name__)

    # In slots, so that `functools.wraps` does not copy them.
    __slots__ = (
        *("__dict__", "__weakref__", "__wrapped__"),
        *("_fast_paths", "_hint", "_last_run", "_options"),
    )
    _is_jitted = True  # for the modules that cannot import this class

    def __init__(self, function: Callable[P, R], options: JitOptions, hint: Hashable) -> None:
        self.__wrapped__ = function
        self._options = options
        self._hint = hint
        # The `identity` of the specialisation that it has last run, if JAX would keep that trace.
        self._last_run: object = None
        code_cache = cache.code_caches.get(hint)
        self._fast_paths = () if code_cache is None or checking.IS_ON else code_cache.fast_paths

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        function = self.__wrapped__
        if kwargs and self._options.moves_keywords:
            args = by_position(function, args, kwargs)  # type: ignore[assignment]
        for fast_path in self._fast_paths:
            found = fast_path.guard(function, args, kwargs)
            if found is not None:
                entry = fast_path.entry
                try:
                    specialisation = entry.only_specialisation or entry.pick(found[0])
                    # A call like its last is one that `jax.jit` would not trace after a patch.
                    is_repeated = specialisation.identity is self._last_run
                    if not is_repeated and entry.patches != patches.in_frameworks():
                        continue
                    outputs = specialisation.run(*found[0])
                except (CacheMiss, ValueError, RuntimeError, FloatingPointError) as error:
                    if cache_miss.is_worth_retrying(error):
                        continue
                    raise
                entry.calls += 1
                if not (is_repeated or specialisation.has_static_arguments):
                    self._last_run = specialisation.identity
                return (
                    outputs
                    if specialisation.build is None
                    else specialisation.build(outputs, found[1])
                )
        return self._resolve(Call(function, args, kwargs, self._options))

    def _resolve(self, call: Call) -> Any:
        if core.jit_is_disabled():
            return call.run_eagerly()
        code_cache = cache.code_cache_for(self._hint)
        try:
            result, fast_path = cache_miss.resolve(
                call, code_cache, dict.fromkeys(self._fast_paths + code_cache.fast_paths)
            )
        except FloatingPointError as error:
            if not core.is_nan_found(error):
                raise
            call.run_eagerly()  # as JAX does, to stop in the line that made the NaN
            raise
        if fast_path is not None and not checking.IS_ON:
            # A call may pass the guards of two entries. One with a single specialisation runs it
            # unchecked, and JAX takes a millisecond to reject another shape, so those go last.
            fast_paths = cache.with_fast_path(self._fast_paths, fast_path)
            self._fast_paths = tuple(
                sorted(fast_paths, key=lambda s: s.entry.only_specialisation is not None)
            )
        return result

    def trace(self, /, *args: Any, **kwargs: Any) -> Traced:
        """Traces the function for these arguments, as `jax.jit(...).trace` does."""
        staged = self._staged(args, kwargs)
        return Traced(staged.stage(lambda jitted: jitted.trace), staged)

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """Lowers the function for these arguments, as `jax.jit(...).lower` does."""
        staged = self._staged(args, kwargs)
        return Lowered(staged.stage(lambda jitted: jitted.lower), staged)

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        """The shapes and dtypes of the result, without compiling."""
        return self._staged(args, kwargs).eval_shape()

    def _staged(self, args: tuple[object, ...], kwargs: dict[str, object]) -> StagedCall:
        return StagedCall(Call(self.__wrapped__, args, kwargs, self._options), self)

    def clear_cache(self) -> None:
        """Makes the next call of this function, or of one rebuilt from its code, trace again."""
        for entry in list(cache.code_cache_for(self._hint).entries):
            cache.entries.discard(entry.key, entry)
        for fast_path in self._fast_paths:
            cache.entries.discard(fast_path.entry.key, fast_path.entry)
        trace_scope.renew()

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
    found: object = sys.modules.get(jitted.__module__)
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
    jitted = with_options(fn, JitOptions(options))
    if not jitted._fast_paths:  # otherwise they have been checked for this code
        jitted._options.check(fn)
    return jitted


def with_options(function: Callable[P, R], options: JitOptions) -> Jitted[P, R]:
    hint = cache.hint_for(function)
    return Jitted(function, options, hint if options.key is None else (hint, options.key))
