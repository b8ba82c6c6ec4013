"""Measures a scenario with `NEW_PROCESS`: each step, with its set-up, in a process of its own."""

import contextlib
import json
import os
import signal
import tempfile
from collections.abc import Callable
from typing import Any

from jitonce._compat.events import Event, Stage
from jitonce.harness.probe.measure import Measurement, Turn, Work


class InNewProcesses(Measurement):
    """This process only takes the turns. It starts no backend, so it can fork for each step."""

    def set_up_and_take(self, set_up: Callable[[], Work]) -> None:
        # What one step stores there, the later ones find, and no other variant or repeat does.
        tempfile.tempdir = os.environ["TMPDIR"] = tempfile.mkdtemp()
        self._set_up = set_up
        steps, tolerance = self._forked(lambda: (self._work.steps, self._work.tolerance))
        self.take(Work(lambda i: None, steps, tolerance))

    def _settle(self) -> None:
        pass

    def _first_step(self) -> Turn:
        first_step, imports = super()._first_step, super()._imports
        return self._forked(lambda: first_step() | imports())

    def _further_step(self, i: int, keep: bool) -> float:
        further_step = super()._further_step
        return self._forked(lambda: further_step(i, keep))

    def _imports(self) -> Turn:
        return {}

    def _memory(self, resident: int | None, steps: int) -> Turn:
        return {}

    def _forked(self, action: Callable[[], Any]) -> Any:
        """The action's result. Its compile events are added to this process's."""
        reader, writer = os.pipe()
        if (fork := os.fork()) == 0:
            # If this raises, the fork goes on in this process's place, and reports the error.
            self._work = self._set_up()
            super()._settle()
            self._clock.begin_turn()
            result = action()
            self.file.flush()
            log = [(event.stage.name, event.seconds, event.end) for event in self.recorder.log]
            with open(writer, "w") as pipe:  # a whole line: its own forks may keep the pipe open
                print(json.dumps([result, log, self.found["setup_compiles"]]), file=pipe)
            os._exit(0)
        os.close(writer)
        with open(reader) as pipe:
            said = pipe.readline()
        status = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
        if not said:  # so this process ends as the fork did
            with contextlib.suppress(OSError, ValueError):
                signal.raise_signal(-status)
            os._exit(status)
        result, log, self.found["setup_compiles"] = json.loads(said)
        self.recorder.log += [Event(Stage[stage], seconds, end) for stage, seconds, end in log]
        return result
