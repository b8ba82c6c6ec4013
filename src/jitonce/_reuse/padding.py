"""Asks for a padded executable, for a call that has none for its real sizes."""

from jitonce._compat.lowering import PendingLowering
from jitonce._programs.keying import Keyed, padding_request
from jitonce._programs.padded import family
from jitonce._programs.padded.request import SplitRequest
from jitonce._reuse.storing import Storage
from jitonce._store.folder import EntryKind


def choose(
    call: PendingLowering, program: Keyed, is_watched: bool, storage: Storage | None
) -> family.Choice:
    archive = None if storage is None else _StoredHistories(storage, call)
    # Whoever has compiled ahead of time expects no compile now.
    return family.choose(padding_request(call, program, is_watched), call.was_lowered, archive)


class _StoredHistories:
    """A history is a mere hint, since a padded executable is looked up by its module."""

    def __init__(self, storage: Storage, call: PendingLowering) -> None:
        self._storage, self._call = storage, call

    def recall(self, reading: SplitRequest) -> family.SizeHistory | None:
        return self._storage.recall(EntryKind.HISTORY, self._key(reading))

    def remember(self, reading: SplitRequest, history: family.SizeHistory) -> None:
        self._storage.remember(EntryKind.HISTORY, self._key(reading), self._call.name, history)

    def _key(self, reading: SplitRequest) -> str:
        tokens = "sizes", reading.lasting_key, reading.request.caller
        return self._storage.own_key(self._call.device, *tokens).digest
