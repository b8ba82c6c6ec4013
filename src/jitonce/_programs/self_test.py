"""Self-tests, which run on a program's own device before the program depends on them."""

import os
import platform
import threading
from typing import Any

import jax

from jitonce._compat import backend, jaxprs
from jitonce._programs import family, sample
from jitonce._programs.data import data_of
from jitonce._programs.exact.scope import Setting
from jitonce._programs.outline import KeyPurpose, outline_of


class SelfTest(threading.Thread):
    """A thread of its own is free of the traces, meshes and settings that its caller is under."""

    def __init__(self, device: Any) -> None:
        super().__init__(name="jitonce-proof")
        self.device = device
        self._failure: str | None = "it did not finish"

    def failure(self) -> str | None:
        """Runs the proof. None if all is well."""
        try:
            self.start()
        except RuntimeError as error:
            self._failure = str(error)
        else:
            self.join()
        where = f"JAX {jax.__version__}, {self.device}"
        return self._failure and f"its self-test failed on {where}: {self._failure}"

    def run(self) -> None:
        try:
            from jitonce._compat import quiet  # which the oldest releases cannot import

            with (
                quiet.unobserved(),
                jax.disable_jit(False),
                jax.transfer_guard("allow"),
                jax.default_device(self.device),
            ):
                self._failure = self.attempt()
        except Exception as error:
            self._failure = f"{type(error).__name__}: {error}"

    def attempt(self) -> str | None:
        raise NotImplementedError


class RulesSelfTest(SelfTest):
    """That a sample of the rules gives plain JAX's bits."""

    def attempt(self) -> str | None:
        earlier, jaxpr = (jax.make_jaxpr(sample.program(seed))(sample.X) for seed in (0, 1))
        outline = outline_of(jaxpr, KeyPurpose.LOWER)
        first, data = data_of(outline_of(earlier, KeyPurpose.LOWER)), data_of(outline)
        pattern = family.widened(family.as_made(first), data)
        setting = Setting(self.device.platform == "cpu", is_spread=False)
        made = family.rewrite(jaxpr, outline, data, pattern, setting)
        function = jaxprs.as_function(made.applied_to(jaxpr, outline))
        results = jax.jit(function)(*made.arguments, sample.X)
        if wrong := sample.differences(results, seed=1):
            return f"an argument in place of a constant changed {', '.join(wrong)}"
        return None


def lifting_failure(device: Any) -> str | None:
    """Why constants cannot become arguments on `device`, if they cannot."""
    flags = [flag for flag in os.environ.get("XLA_FLAGS", "").split() if "device_count" not in flag]
    if any("fast_m" in flag and not flag.endswith("=false") for flag in flags):
        return "XLA_FLAGS turns on fast math"
    is_usual = device.platform == "cpu" and platform.machine() == "x86_64" and not flags
    return (
        None
        if is_usual and jax.__version__ in backend.TABLE_TESTED
        else RulesSelfTest(device).failure()
    )
