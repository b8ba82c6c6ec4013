"""Measures a scenario with `NEW_PROCESS`: each step, with its set-up, in a process of its own."""

import contextlib
import json
import os
import signal
import tempfile
from collections.abc import Callable
from typing import TypeVar

from jitonce._compat.events import Event, Stage
from jitonce.harness.probe.measure import Answer, Measurement, PreparedSteps

_T = TypeVar("_T")


class NewProcessMeasurement(Measurement):
    """A measurement that forks for each step.

    This process only takes the turns. It starts no backend, so it is safe to fork.
    """

    def set_up_and_take(self, set_up: Callable[[], PreparedSteps]) -> None:
        # What one step stores there, the later ones find, and no other variant or repeat does.
        tempfile.tempdir = os.environ["TMPDIR"] = tempfile.mkdtemp()
        self._set_up = set_up
        steps, tolerance = self._forked(lambda: (self._work.steps, self._work.tolerance))
        self.take(PreparedSteps(lambda i: None, steps, tolerance))

    def _end_set_up(self) -> None:
        pass

    def _first_step(self) -> Answer:
        first_step, imports = super()._first_step, super()._imports
        return self._forked(lambda: first_step() | imports())

    def _further_step(self, i: int, keep: bool) -> float:
        further_step = super()._further_step
        return self._forked(lambda: further_step(i, keep))

    def _imports(self) -> Answer:
        return {}

    def _memory(self, resident: int | None, steps: int) -> Answer:
        return {}

    def _forked(self, action: Callable[[], _T]) -> _T:
        """Sets up and runs `action` in a fork, and returns its result.

        The fork's compile events are added to this process's.
        """
        reader, writer = os.pipe()
        if (fork := os.fork()) == 0:
            # If this raises, the fork goes on in this process's place, and reports the error.
            self._work = self._set_up()
            super()._end_set_up()
            self._clock.begin_turn()
            result = action()
            self.file.flush()
            log = [(event.stage.name, event.seconds, event.end) for event in self.recorder.log]
            with open(writer, "w") as pipe:  # a whole line: its own forks may keep the pipe open
                print(json.dumps([result, log, self.found["setup_compiles"]]), file=pipe)
            os._exit(0)
        os.close(writer)
        with open(reader) as pipe:
            reply = pipe.readline()
        status = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
        if not reply:  # so this process ends as the fork did
            with contextlib.suppress(OSError, ValueError):
                signal.raise_signal(-status)
            os._exit(status)
        result, log, self.found["setup_compiles"] = json.loads(reply)
        self.recorder.log += [Event(Stage[stage], seconds, end) for stage, seconds, end in log]
        return result
