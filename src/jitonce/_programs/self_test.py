"""Self-tests, which run on a program's own device before the program depends on them."""

import os
import platform
import re
import threading

import jax

from jitonce._compat import backend, jaxprs
from jitonce._programs import family, sample
from jitonce._programs.data import data_of
from jitonce._programs.exact.scope import ExecutionSetting
from jitonce._programs.outline import KeyPurpose, outline_of

# Flags of XLA that cannot change the code that it makes.
_HARMLESS_FLAG = re.compile("--xla_(force_host_platform_device_count|dump_|gpu_cuda_data_dir)")
# Those under which tests/reuse passes. The self-test is too small a sample to vouch for others.
_TESTED_FLAGS = {"--xla_backend_optimization_level=0"}


class SelfTest(threading.Thread):
    """The base of the self-tests, which each override `attempt`.

    It runs in a thread of its own, to be free of its caller's traces, meshes and settings.
    """

    def __init__(self, device: "jax.Device") -> None:
        super().__init__(name="jitonce-proof")
        self.device = device
        self._failure: str | None = "it did not finish"

    def failure(self) -> str | None:
        """Runs the self-test, and returns why it failed, or None if it passed."""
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
    """Checks that the sample program gives plain JAX's bits once its constants are lifted."""

    def attempt(self) -> str | None:
        earlier, jaxpr = (jax.make_jaxpr(sample.program(seed))(sample.X) for seed in (0, 1))
        outline = outline_of(jaxpr, KeyPurpose.LOWER)
        first, data = data_of(outline_of(earlier, KeyPurpose.LOWER)), data_of(outline)
        pattern = family.widened(family.initial_pattern(first), data)
        setting = ExecutionSetting(self.device.platform == "cpu", is_spread=False)
        made = family.rewrite(jaxpr, outline, data, pattern, setting)
        function = jaxprs.as_function(made.applied_to(jaxpr, outline))
        results = jax.jit(function)(*made.arguments, sample.X)
        if wrong := sample.differences(results, seed=1):
            return f"an argument in place of a constant changed {', '.join(wrong)}"
        return None


def lifting_failure(device: "jax.Device") -> str | None:
    """Returns why constants cannot become arguments on `device`, or None if they can."""
    flags = [f for f in os.environ.get("XLA_FLAGS", "").split() if not _HARMLESS_FLAG.match(f)]
    if unknown := [flag for flag in flags if flag not in _TESTED_FLAGS]:
        return f"XLA_FLAGS has {unknown[0]}, which may change how XLA treats a constant"
    is_usual = device.platform == "cpu" and platform.machine() == "x86_64" and not flags
    return (
        None
        if is_usual and jax.__version__ in backend.TABLE_TESTED
        else RulesSelfTest(device).failure()
    )
