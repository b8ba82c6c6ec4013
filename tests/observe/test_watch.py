"""How `watch` behaves."""

import gc
import pickle
import threading
import time
import tracemalloc
import weakref

import jax
import numpy as np
import pytest

import jitonce
from jitonce._compat import events, frames
from jitonce._compat.events import Event, Stage
from jitonce.observe import aggregator, hub
from jitonce.observe.places import Place
from jitonce.observe.reading import stack
from jitonce.observe.records import Repeat, StageTime

from helpers import array, script


def grow(times=3):
    f = jax.jit(lambda x: x + 1)
    return [f(np.ones(n)) for n in range(1, times + 1)]


def test_counts_and_line_on_every_release():
    with jitonce.watch() as seen:
        results = grow()
    (entry,) = seen.recompiles
    assert (seen.compiles, entry.count, entry["file"]) == (3, 2, __file__)
    assert entry.line == grow.__code__.co_firstlineno + 2
    assert entry.cause == ("shape" if frames.CAN_EXPLAIN else "unknown")
    assert [float(result.sum()) for result in results] == [2, 4, 6]


def test_a_rebuilt_function_is_counted_on_every_release():
    with jitonce.watch() as seen:
        for _ in range(3):
            jax.jit(lambda x: x + 1)(np.ones(2))
    assert seen.count == 2


def test_a_release_whose_insides_have_moved_still_gives_counts_and_the_line(monkeypatch):
    monkeypatch.setattr(stack, "_read", lambda frame: frame.f_locals["moved"])
    f = jax.jit(lambda x: x + 1)
    with jitonce.watch() as seen:
        for n in (1, 2, 3):
            f(np.ones(n))
    (entry,) = seen.recompiles
    assert (entry.cause, entry.count, entry.file) == ("unknown", 2, __file__)


def test_an_object_that_cannot_be_described_does_not_break_the_program():
    class Hostile:
        def __repr__(self):
            raise RuntimeError

    f = jax.jit(lambda x, _: x + 1, static_argnums=1)
    with jitonce.watch() as seen:
        assert [f(1, Hostile()) for _ in range(2)] == [2, 2]
    assert seen.count == 1


def test_budget():
    with jitonce.watch(max_recompiles=2):
        grow()
    with pytest.raises(jitonce.RecompileError, match="The budget is 1"), jitonce.watch(1):
        grow()


def test_the_blocks_own_exception_wins_over_the_budget():
    with pytest.raises(ZeroDivisionError), jitonce.watch(max_recompiles=0):
        _ = len(grow()) / 0


@pytest.mark.parametrize("budget", [-1, 1.5, "0", True])
def test_a_bad_budget_is_refused(budget):
    with pytest.raises(ValueError, match="whole number"):
        jitonce.watch(budget)


def test_nesting():
    f = jax.jit(lambda x: x + 1)
    with jitonce.watch() as outer:
        f(np.ones(1))
        with jitonce.watch() as inner:
            f(np.ones(2))
        f(np.ones(3))
    assert (outer.compiles, outer.count, inner.compiles, inner.count) == (3, 2, 1, 1)


def test_threads():
    f = jax.jit(lambda x: x + 1)
    with jitonce.watch() as seen:
        threads = [threading.Thread(target=lambda n=n: f(np.ones(n))) for n in range(1, 5)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert (seen.compiles, seen.count) == (4, 3)


def test_a_notebook_cell():
    cell = compile("for n in (1, 2): f(np.ones(n))", "<ipython-input-3-abc>", "exec")
    with jitonce.watch() as seen:
        exec(cell, {"__name__": "__main__", "f": jax.jit(lambda x: x + 1), "np": np})
    assert "<ipython-input-3-abc>:1" in repr(seen)


def test_no_array_is_kept_alive():
    f = jax.jit(lambda x: x + 1)
    with jitonce.watch() as seen:
        arrays = [array(1), array(1, 2)]
        references = list(map(weakref.ref, arrays))
        list(map(f, arrays))
        del arrays
        gc.collect()
        assert [reference() for reference in references] == [None, None]
    assert seen.compiles == 2


def test_nothing_is_left_listening(monkeypatch):
    with jitonce.watch():
        grow(1)
    monkeypatch.setattr(events, "_STAGES", None)  # a listener that is still there would now raise
    assert len(grow(1)) == 1
    assert hub._tracker is None


def test_memory_is_bounded_over_thousands_of_recompiles(monkeypatch):
    """XLA would need minutes for them, so the event is sent by hand, under a real call's record."""
    size = 0
    monkeypatch.setattr(
        stack.Stack,
        "call",
        lambda _: stack.CallOnStack(stack.CallApi.JIT, grow, (np.empty((size, 0)),), {}),
    )

    def recompile(times):
        nonlocal size
        for _ in range(times):
            size = (size + 1) % 100
            announce()

    def announce():
        hub._tracker.on_event(Event(Stage.COMPILE, 0.01, 0.0))

    with jitonce.watch() as seen:
        recompile(2_400)
        tracemalloc.start()
        recompile(300)
        gc.collect()
        before = tracemalloc.get_traced_memory()[0]
        recompile(301)
        gc.collect()
        growth = tracemalloc.get_traced_memory()[0] - before
        tracemalloc.stop()
    assert seen.count == 3_000
    # One record is several kB. Python's own cache of attribute names takes up to 200 kB to fill.
    assert growth < 250_000


def test_the_warm_up_counts_against_no_budget_and_its_programs_stay_known():
    f = jax.jit(lambda x: x + 1)
    with jitonce.watch() as outer, jitonce.watch(max_recompiles=1) as seen:
        results = [f(np.ones(n)) for n in (1, 2, 3)]
        seen.end_warmup()
        results += [f(np.ones(n)) for n in (2, 4)]
    assert (seen.compiles, seen.count, seen.warmup_recompiles, outer.count) == (4, 1, 2, 3)
    assert "2 recompiles in warm-up" in str(seen)
    jitonce.end_warmup()
    assert outer.count == 3


def test_a_watch_that_breaks_fails_its_budget_and_not_the_program(monkeypatch):
    monkeypatch.setattr("jitonce.observe.diagnosis.history.CompileHistory.add", None)
    with pytest.raises(jitonce.RecompileError, match="Watching failed"), jitonce.watch(5) as seen:
        results = grow(2)
    assert (len(results), seen.compiles, seen.findings[0].kind) == (2, 2, "unwatched")


def test_a_listener_that_jax_has_dropped_fails_the_budget(monkeypatch):
    with pytest.raises(jitonce.RecompileError, match="stopped reaching"), jitonce.watch(5):
        monkeypatch.setattr(events._HOME, "_event_duration_secs_listeners", [])
        grow(1)
    monkeypatch.undo()
    events._unregister("_event_duration_secs_listeners", events._on_duration)


def test_the_users_variables_are_read_without_being_kept_alive():
    jitted = script(
        "f = lambda y: jax.jit(lambda x: x * (y + 1))(1)", "somepackage", __file__=np.__file__
    )
    with jitonce.watch() as seen:
        for value in (1, 2):
            data = np.full(3, value, np.float32)
            jitted.f(data)
        reference = weakref.ref(data)
        del data
        gc.collect()
        assert reference() is None
    assert [entry.path for entry in seen.recompiles] == ["data" if frames.CAN_EXPLAIN else None]


def test_ever_new_lines_and_processes_take_bounded_memory_and_are_all_counted():
    totals = aggregator.Aggregator(0, root=0)
    for i in range(1, 5001):
        place = Place("sweep.py", i % 2 and i, i % 2 and i)
        entry = jitonce.Recompile("f", *place[:2], "shape", None, None, None, 1, 1.0, "", None)
        for record in (StageTime(place, "compile", 1.0, i), Repeat(place.key, entry, i, 0)):
            totals.add(record, process=i)
    sites = totals.timeline()
    assert max(len(sites), len(totals.recompiles())) == aggregator.MAX_KEYS + 1
    assert max(len(spans) for _, spans in sites) <= aggregator.MAX_SPANS
    assert sum(span.seconds for _, spans in sites for span in spans) == 5000
    assert sum(entry.count for entry in totals.recompiles()) == totals.total.compiles == 5000


def test_a_programs_mocks_neither_blind_nor_break_it(monkeypatch):
    threads = threading.enumerate()
    with jitonce.watch() as seen, monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: 0.0)
        patch.setattr(time, "monotonic", lambda: 0.0)
        patch.setattr("os.listdir", lambda _: [])
        grow()
        assert (seen.count, seen.findings, threading.enumerate()) == (2, [], threads)
    assert str(pickle.loads(pickle.dumps(seen))) == str(seen)


def test_a_librarys_loop_does_not_keep_its_first_state():
    source = """
        def fit(step, state):
            first = weakref.ref(state := state())
            for _ in range(2):
                state = step(state)
            return first()
    """
    fit = script(source, "somepackage", __file__=np.__file__, weakref=weakref).fit
    with jitonce.watch() as seen:
        assert fit(jax.jit(lambda x: x + 1), lambda: array(1)) is None
    assert seen.compiles == 1


def test_a_watch_that_never_began_fails_later_budgets_too(monkeypatch):
    monkeypatch.setattr("jitonce.observe.tracker.Tracker", None)
    with jitonce.watch(), pytest.raises(jitonce.RecompileError, match="never"), jitonce.watch(9):
        pass


def test_watching_does_not_make_jitonce_trace():
    jitonce.clear_cache()
    x, scales = array(1, 2, 3), list(map(array, (1, 2, 3)))
    with jitonce.watch():
        for scale in scales:
            jitonce.jit(lambda x: scale * x)(x)
    assert jitonce.cache_info().hits == 2


def test_control_characters_in_names_are_escaped(capsys):
    f = lambda tree: tree
    f.__name__ = "\x1b[2Jf\n"
    with jitonce.watch(live=True) as seen:
        for n in (1, 2):
            jax.jit(f)({"\x07": np.ones(n)})
    said = str(seen) + capsys.readouterr().err
    assert said.count(r"\x1b[2Jf\n") == 2 or not frames.CAN_EXPLAIN
    assert said.replace("\n", "").isprintable()
