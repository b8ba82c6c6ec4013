"""Finds the runs that `jitonce run` or asv has stored, and picks among them."""

import dataclasses
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path

from packaging.version import InvalidVersion, Version

from jitonce import _files
from jitonce._errors import InputError
from jitonce.harness import asv_results, git
from jitonce.harness.machines import card_of, device_of, machine_of, share_a_machine
from jitonce.harness.records import Run
from jitonce.harness.run_files import run_from

_ASV_OWN = ("machine.json", "benchmarks.json")


def load(paths: Sequence[Path], warn: Callable[[str], None] = print) -> list[Run]:
    """Every run in these `jitonce run` files, asv result files and folders of them.

    A file in a folder that cannot be read is passed over with a warning, but not a named one.
    """
    runs: list[Run] = []
    reader, unread = asv_results.AsvReader(warn), []
    for file in {file.resolve(): file for path in paths for file in _files_in(path)}.values():
        try:
            document = _files.read_json(file)
            is_asv = asv_results.is_asv(document)
            found = reader.runs(document, file) if is_asv else [run_from(document, file)]
        except InputError as error:
            if file in paths:
                raise
            unread.append(str(error))
            continue
        for run in found:
            _add(run, runs)
    if not runs:
        text = f"{', '.join(map(str, paths))}: no results of jitonce in there"
        raise InputError("\n".join([text, *unread]))
    for text in unread:
        warn(f"{text}. It is left out")
    return sorted(runs, key=lambda run: (release_order(run.jax), device_of(run), _age(run)))


def _add(run: Run, runs: list[Run]) -> None:
    """Adds a run, or merges it into an earlier one that it completes, such as at another size."""
    if earlier := next((other for other in runs if _completes(other, run)), None):
        earlier.results += run.results
        earlier.files += run.files
        earlier.lessons.update(run.lessons)
        earlier.dispatch += run.dispatch
    elif run.results or run.dispatch:
        runs.append(run)


def _files_in(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    yield from (file for file in sorted(path.rglob("*.json")) if file.name not in _ASV_OWN)


def _completes(first: Run, second: Run) -> bool:
    """Whether two runs have the same environment, and measured different things."""

    def identity(run: Run) -> tuple[object, ...]:
        keys = ("commit", "row", "settings", "python")
        return run.jax, run.method, device_of(run), machine_of(run), *map(run.environment.get, keys)

    sizes = [{(result.scenario, result.size) for result in run.results} for run in (first, second)]
    cases = [{entry.case for entry in run.dispatch} for run in (first, second)]
    overlap = sizes[0] & sizes[1] or cases[0] & cases[1]
    return identity(first) == identity(second) and not overlap


def release_order(release: str) -> tuple[bool, Version]:
    """Sorts 0.4.3 before 0.4.13, and what is no version last."""
    try:
        return False, Version(release)
    except InvalidVersion:
        return True, Version("0")


def commit_of(run: Run) -> str:
    commit = run.environment.get("commit")
    return git.short(str(commit)) if commit else "no commit"


def _age(run: Run) -> tuple[str, str]:
    return str(run.environment.get("commit_date", "")), str(run.environment.get("date", ""))


def latest(runs: Sequence[Run]) -> list[Run]:
    """Keeps only the newest commit for each of asv's rows and machines, and all other runs."""
    newest: dict[Hashable, Run] = {}
    for run in sorted(runs, key=_age):
        row = run.environment.get("row")
        where = str(row), run.jax, str(run.environment.get("machine")), card_of(run)
        newest[where if row else id(run)] = run
    return [run for run in runs if any(run is kept for kept in newest.values())]


def only(runs: Sequence[Run], scenarios: Sequence[str]) -> list[Run]:
    """The same runs, with these scenarios alone."""
    known = {result.scenario for run in runs for result in run.results}
    if unknown := [name for name in scenarios if name not in known]:
        raise InputError(f"no result is of {unknown[0]!r}. They are of: {', '.join(sorted(known))}")
    return [
        dataclasses.replace(
            run, results=[r for r in run.results if r.scenario in scenarios], dispatch=[]
        )
        for run in runs
    ]


def labels(runs: Sequence[Run]) -> list[str]:
    """The shortest names that tell these runs apart."""
    names = [run.jax for run in runs]
    for describe, always in [
        (device_of, True),
        (lambda run: str(run.environment.get("machine")), True),
        (commit_of, False),
        (machine_of, False),
        (lambda run: f"method {run.method}", False),
        (lambda run: Path(run.origin).name, False),
        (lambda run: run.origin, False),
    ]:
        words = list(map(describe, runs))
        pairs = set(zip(names, words))
        if len(set(words)) > 1 and (always or len(pairs) > len(set(names))):
            names = [f"{name} {word}" for name, word in zip(names, words)]
    return names


def pairs(runs: Sequence[Run], before: str, after: str) -> list[tuple[Run, Run]]:
    """Pairs the runs that two selectors choose, where they agree in all that neither names."""
    (firsts, by), (seconds, also_by) = _chosen(runs, before), _chosen(runs, after)
    rest = [describe for name, describe in _TRAITS.items() if name not in by | also_by]
    found = [
        (first, second)
        for first in firsts
        for second in seconds
        if first is not second
        and (len(firsts) == len(seconds) == 1 or all(f(first) == f(second) for f in rest))
    ]
    # Two machines may go by one name. A run that has a partner on its own needs no other.
    same_machine = {id(first) for first, second in found if share_a_machine([first, second])}
    found = [(a, b) for a, b in found if id(a) not in same_machine or share_a_machine([a, b])]
    if not found:
        raise InputError(f"{before!r} and {after!r} have no two runs that match: {_known(runs)}")
    return found


_TRAITS = {
    "jax": lambda run: run.jax,
    "device": device_of,
    "machine": lambda run: run.environment.get("machine"),
}


def _trait_named(run: Run, word: str) -> str | None:
    """Returns what `word` names of a run: its commit, file, JAX, device or machine, or None."""
    if len(word) >= 4 and str(run.environment.get("commit")).startswith(word):
        return "commit"
    if any(word in (str(file), file.name) for file in run.files):
        return "file"
    return next((name for name, describe in _TRAITS.items() if describe(run) == word), None)


def _as_stored(runs: Sequence[Run], word: str) -> str:
    """Turns a branch or tag into its commit, unless the word already names a stored run."""
    if any(_trait_named(run, word) for run in runs):
        return word
    return git.resolve(Path.cwd(), word) or word


def _chosen(runs: Sequence[Run], selector: str) -> tuple[list[Run], set[str | None]]:
    words = [_as_stored(runs, word) for word in selector.split(",")]
    found = [run for run in runs if all(_trait_named(run, word) for word in words)]
    if not found:
        meant = "" if ",".join(words) == selector else f" ({','.join(words)})"
        raise InputError(f"no run is {selector!r}{meant}: {_known(runs)}")
    return latest(found), {_trait_named(found[0], word) for word in words}


def _known(runs: Sequence[Run]) -> str:
    names = dict.fromkeys(f"{run.jax},{device_of(run)},{commit_of(run)}" for run in runs)
    return f"choose by version, device, git revision, machine or file among {'; '.join(names)}"
