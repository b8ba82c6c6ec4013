"""Ahead-of-time stages that take the function's own arguments rather than its flat leaves."""

from typing import Any

from jitonce._library.call import Call, Options, by_position, read_call
from jitonce._library.results import unpack
from jitonce._value.value import Value


class _Stage:
    def __init__(self, stage: Any) -> None:
        self._stage = stage

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_stage"), name)


class Lowered(_Stage):
    """JAX's lowered computation: `as_text()`, `cost_analysis()` and the rest are its own."""

    def __init__(self, stage: Any, function: Any, options: Options, value: Value) -> None:
        super().__init__(stage)
        call = value.nodes[0]
        assert isinstance(call, Call)
        self.function, self.options, self.count = function, options, call.count
        self.key, self.demands = value.key, value.demands
        arguments = zip(call.slots, value.at(call.children[1:]))
        self.static = {slot: argument for slot, argument in arguments if slot in call.static}

    def compile(self, *args: Any, **kwargs: Any) -> "Compiled":
        return Compiled(self._stage.compile(*args, **kwargs), self)


class Compiled(_Stage):
    """JAX's compiled computation. As there, a call may leave out the static arguments."""

    def __init__(self, stage: Any, lowered: Lowered) -> None:
        super().__init__(stage)
        self._lowered = lowered

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        lowered, values = self._lowered, list(args)
        is_short = len(by_position(lowered.function, args, dict(kwargs))) < lowered.count
        for slot, argument in lowered.static.items():
            if isinstance(slot, str):
                kwargs.setdefault(slot, argument)
            elif is_short:
                values.insert(slot, argument)
        args = by_position(lowered.function, tuple(values), kwargs)
        value = Value(read_call(lowered.function, args, kwargs, lowered.options), lowered.demands)
        if value.key != lowered.key:
            raise TypeError(
                "this was compiled for other static arguments, another pytree structure, or other "
                "captured values than it now has. Call `lower` again."
            )
        return unpack(self._stage(*value.at(value.leaves)), value.at(value.returnable))
