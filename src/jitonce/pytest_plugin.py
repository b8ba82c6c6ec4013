"""`@pytest.mark.max_recompiles(n)`. It imports JAX only for a test that has the mark."""

from collections.abc import Generator
from typing import Any

import pytest


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "max_recompiles(n): fail if JAX recompiles more than n times during the test"
    )


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, Any, None]:
    """Starts from empty caches, so that no earlier test sways the verdict, and sees fixtures."""
    if item.get_closest_marker("max_recompiles") is None:
        yield
        return
    import jax

    from jitonce.observe.watching import Watch

    getattr(jax, "clear_caches", lambda: None)()
    with Watch(remember_earlier=False):
        yield


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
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
