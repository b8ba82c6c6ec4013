"""`@pytest.mark.max_recompiles(n)`, `--jitonce-reuse` and `--jitonce-pad`.

It imports JAX only for a test that has the mark.
"""

from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

import jitonce

if TYPE_CHECKING:
    from pluggy import Result


class _ReusePlugin:
    """The plugin behind the two options. It waits for the tests to import JAX."""

    def __init__(self, pad: bool) -> None:
        from jitonce.observe.importing import after_jax

        self.handle: jitonce.Reuse | None = None
        self._pad = pad
        self._cancel = after_jax(self._start)

    def _start(self) -> None:
        self.handle = jitonce.reuse(pad=self._pad)

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        # With pytest-xdist, the programs run in the workers and this process has none.
        handle = self.handle
        if handle is not None and (handle.compiled or handle.shared or handle.reason):
            terminalreporter.write_line(handle.summary("jitonce why -m pytest"))

    def pytest_unconfigure(self) -> None:
        self._cancel()
        if self.handle is not None:
            self.handle.close()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("jitonce").addoption(
        "--jitonce-reuse",
        action="store_true",
        help="share one executable among JAX programs that are equal apart from their data",
    )
    parser.getgroup("jitonce").addoption(
        "--jitonce-pad",
        action="store_true",
        help="as --jitonce-reuse, and also among programs whose sizes differ, by padding them",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "max_recompiles(n): fail if JAX recompiles more than n times during the test"
    )
    if (pad := config.getoption("jitonce_pad")) or config.getoption("jitonce_reuse"):
        config.pluginmanager.register(_ReusePlugin(pad), "jitonce-reuse")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, None]:
    """Clears the caches, so that no earlier test sways the result, and watches fixtures too."""
    if item.get_closest_marker("max_recompiles") is None:
        yield
        return
    import jax

    from jitonce.observe import hub
    from jitonce.observe.watching import Watch

    getattr(jax, "clear_caches", lambda: None)()
    hub.forget()  # under `jitonce why -m pytest`
    with Watch(remember_earlier=False):
        yield


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, "Result[object]", None]:
    """Fails a marked test that recompiles more often than its mark allows."""
    mark = item.get_closest_marker("max_recompiles")
    if mark is None:
        yield
        return
    from jitonce.observe.watching import Watch

    given = [*mark.args, *mark.kwargs.values()]
    if len(given) != 1 or type(given[0]) is not int or given[0] < 0:
        problem = f"max_recompiles takes one whole number, 0 or more, but got {given}"
        outcome = yield
    else:
        seen = Watch(given[0]).__enter__()
        outcome = yield
        seen.close()
        problem = str(seen) if seen.is_over_budget else ""
    if problem and outcome.excinfo is None:
        outcome.force_exception(pytest.fail.Exception(problem, pytrace=False))
