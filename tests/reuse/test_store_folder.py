"""The store's folder: who may use it, its limit, damage to it, and `jitonce cache`."""

import errno
import os
import stat

import jax
import numpy as np
import pytest

import jitonce
from jitonce._store import size_limit
from jitonce._store.entries import EntryLabel, StoreEntry
from jitonce._store.folder import EntryKind, Store

from helpers import array

X = array(1, 2, 3)


def fit(path, scale=2.0):
    jax.clear_caches()
    with jitonce.reuse(store=path) as handle:
        np.testing.assert_array_equal(jax.jit(lambda x: x * scale)(X), np.array(X) * scale)
    return handle


def cache(*arguments):
    testing = pytest.importorskip("click.testing")
    pytest.importorskip("rich")
    from jitonce.cli import main

    return testing.CliRunner().invoke(main, ["cache", *map(str, arguments)])


def put(store, key, size=3000):
    return store.write(
        EntryKind.EXECUTABLE, str(key), StoreEntry(EntryLabel("f", "1"), bytes(size))
    )


def test_it_is_private_whatever_the_umask(tmp_path):
    earlier = os.umask(0)
    try:
        fit(path := tmp_path / "a/store")
    finally:
        os.umask(earlier)
    assert {stat.S_IMODE(p.stat().st_mode) for p in (path, *path.rglob("*"))} == {0o700, 0o600}


@pytest.mark.parametrize(
    ("inner", "mode"), [("", 0o777), ("", 0o1777), ("jitonce-format-1", 0o770)]
)
def test_one_that_others_can_write_to_is_refused(tmp_path, inner, mode):
    fit(tmp_path)
    (tmp_path / inner).chmod(mode)
    with pytest.raises(PermissionError, match="can write to it, and a store holds code"):
        jitonce.reuse(store=tmp_path)


def test_another_users_entries_are_never_loaded(tmp_path, monkeypatch):
    fit(tmp_path)
    for path in tmp_path.glob("*/*"):
        path.chmod(0o666)
    assert fit(tmp_path).from_store == 0
    monkeypatch.setattr("os.geteuid", lambda: 12345)
    with pytest.raises(PermissionError, match="belongs to another user"):
        jitonce.reuse(store=tmp_path)


@pytest.mark.parametrize("kind", [EntryKind.EXECUTABLE, EntryKind.SHORTCUT, EntryKind.HISTORY])
@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:]],
    ids=["empty", "truncated", "one bit"],
)
def test_a_damaged_entry_is_a_miss_and_is_mended(tmp_path, kind, damage):
    fit(tmp_path)
    [path] = tmp_path.glob(f"*/*{kind.value}")
    path.write_bytes(damaged := damage(path.read_bytes()))
    assert fit(tmp_path).compiled == (kind is EntryKind.EXECUTABLE)
    assert path.read_bytes() != damaged
    assert fit(tmp_path).compiled == 0


def test_an_entry_under_anothers_name_is_a_miss(tmp_path):
    store = Store(tmp_path)
    put(store, "a")
    (store.folder / "a.executable").rename(store.folder / "b.executable")
    os.mkfifo(store.folder / "c.executable")
    assert [store.read(EntryKind.EXECUTABLE, key) for key in "bc"] == [None, None]


def test_a_read_only_folder_still_serves(tmp_path, monkeypatch):
    """Root may write anywhere, so the file system's answer is made up."""
    fit(tmp_path)
    plain_open = os.open

    def refuse(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    def opening(path, flags, *more, **options):
        return (refuse if flags & os.O_WRONLY else plain_open)(path, flags, *more, **options)

    for name, function in {"open": opening, "utime": refuse, "mkdir": refuse}.items():
        monkeypatch.setattr(os, name, function)
    assert fit(tmp_path).from_store == 1
    assert f"Not all was stored: {tmp_path}: Read-only file system." in str(fit(tmp_path, 3.0))
    assert "Read-only file system" in str(fit(tmp_path / "new"))


def test_it_stays_within_its_limit_and_drops_what_was_used_least_lately(tmp_path):
    store, limit = Store(tmp_path), 100_000
    store.create()
    size_limit.set_limit(store.folder, limit)
    for key in range(100):
        assert put(store, key)
        os.utime(store.folder / f"{key}.executable", (key, key))
        assert store.read(EntryKind.EXECUTABLE, "0")
        assert sum(path.stat().st_size for path in store.folder.iterdir()) <= limit
    kept = sorted(int(path.stem) for path in store.folder.glob("*.executable"))
    assert len(kept) > 10
    assert kept == [0, *range(101 - len(kept), 100)]
    assert not put(store, "large", limit // 2)


def test_neither_a_lookup_nor_a_usual_write_lists_the_folder(tmp_path, monkeypatch):
    fit(tmp_path)
    listed, plain = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(str(path)) or plain(path))
    assert (fit(tmp_path).from_store, fit(tmp_path, 3.0).compiled) == (1, 1)
    assert not [path for path in listed if path.startswith(str(tmp_path))]


def test_the_command_shows_and_clears_it(folder):
    assert cache().output.startswith(f"0 executables in {folder}/jitonce/store\n")
    assert not list(folder.iterdir())
    fit("jitonce/store")
    (folder / "jitonce/store/jitonce-format-1.bak").mkdir()
    (mine := folder / "jitonce/store/jitonce-format-1.bak/notes").write_text("mine")
    (other := folder / "jitonce/store/jitonce-format-99").mkdir()
    (other / "entry").write_text("of a later release")
    shown = cache("--limit", "1.5 GB").output
    assert ["<lambda>", jax.__version__, "1"] in [line.split()[:3] for line in shown.splitlines()]
    assert "of at most 1.5 GB, in format 1.\n4.1 kB more in other formats" in shown
    assert cache("clear", "--store", "jitonce/store").output.startswith("Removed ")
    assert "0 B of at most 1.5 GB" in cache().output
    assert (mine.read_text(), other.exists()) == ("mine", False)
    assert fit("jitonce/store").compiled == 1


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--store", "missing"], "missing: no such folder"),
        (["--store", __file__], "is a file, and the store needs a folder"),
        (["--limit", "much"], "'much' is no size"),
        (["--limit", "10"], "'10' is no size"),
        (["clear", "--store", ""], "is empty"),
    ],
)
def test_the_command_names_what_is_wrong(folder, arguments, said):
    done = cache(*arguments)
    assert (done.exit_code, said in done.output) == (2, True)
