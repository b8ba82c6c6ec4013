"""Asks for a padded executable, for a call that has none for its real sizes."""

from jitonce._compat.lowering import PendingLowering
from jitonce._programs.family_key import KeyedProgram, padding_request
from jitonce._programs.padded import family
from jitonce._programs.padded.request import SplitRequest
from jitonce._reuse.store_client import StoreClient
from jitonce._store.folder import EntryKind


def choose(
    call: PendingLowering, program: KeyedProgram, is_watched: bool, client: StoreClient | None
) -> family.PadChoice:
    histories = None if client is None else _StoredHistories(client, call)
    # Whoever has compiled ahead of time expects no compile now.
    return family.choose(padding_request(call, program, is_watched), call.was_lowered, histories)


class _StoredHistories:
    """Keeps the histories of padded families in the store.

    A history is only a hint, since a padded executable is looked up by its module.
    """

    def __init__(self, client: StoreClient, call: PendingLowering) -> None:
        self._client, self._call = client, call

    def recall(self, split: SplitRequest) -> family.SizeHistory | None:
        return self._client.load_object(EntryKind.HISTORY, self._key(split))

    def remember(self, split: SplitRequest, history: family.SizeHistory) -> None:
        self._client.save_object(EntryKind.HISTORY, self._key(split), self._call.name, history)

    def _key(self, split: SplitRequest) -> str:
        tokens = "sizes", split.lasting_key, split.request.caller
        return self._client.versioned_key(self._call.device, *tokens).digest
