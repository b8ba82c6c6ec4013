"""`reuse` in real processes: later ones, many at once, pools, and those that meet a bad end."""

import os
import re
import signal
import subprocess
import sys

import pytest

from helpers import cli

FIT = """\
import jax, numpy as np

def fit(seed):
    data = np.random.default_rng(seed).random(5, np.float32)
    result = jax.jit(lambda x: x + data)(np.float32(1))
    assert np.array(result).tobytes() == (data + 1).tobytes()
"""
STUDY = """\
import sys, jax, jax.numpy as jnp, numpy as np
seed = int(sys.argv[1])
data = np.random.default_rng(seed).random((3, 3), np.float32)
def model(x):
    return jnp.linalg.cholesky(x), x + data
print([np.array(x).tobytes().hex() for x in jax.jit(model)(3 * jnp.eye(3) + data)])
"""
# Forks are cheap, and JAX has not started yet.
FORKS = """\
import os, resource, signal, sys, jitonce
from fit import fit

def at_once(seeds, prepare=lambda: None):
    wait, start = os.pipe()
    children = []
    for seed in seeds:
        if not (child := os.fork()):
            os.close(start)
            os.read(wait, 1)
            prepare()
            with jitonce.reuse(store="store") as handle:
                fit(seed)
            os._exit(10 + handle.compiled + 10 * ("Not all was stored" in str(handle)))
        children.append(child)
    os.close(start)
    print(sorted({os.waitstatus_to_exitcode(os.waitpid(c, 0)[1]) for c in children}), flush=True)

def die_in_a_write():
    rename = os.replace
    def replace(old, new):
        if new.suffix == ".executable":
            os.truncate(old, 100)
            os.kill(os.getpid(), signal.SIGKILL)
        rename(old, new)
    os.replace = replace

def fill_the_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

jitonce.reuse().close()
"""


@pytest.fixture(autouse=True)
def fit(folder):
    (folder / "fit.py").write_text(FIT)


@pytest.fixture
def command():
    pytest.importorskip("click")


def run(source):
    done = subprocess.run(
        [sys.executable, "-c", source], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_the_third_run_compiles_nothing(folder, command, monkeypatch):
    (folder / "study.py").write_text(STUDY)
    for seed in (1, 2, 3):
        monkeypatch.setenv("PYTHONHASHSEED", str(seed))
        (folder / "study.py").write_text("# an edit\n" * seed + STUDY)
        done = cli("reuse", "study.py", seed)
    assert re.search(r"\n0 programs compiled. \d+ loaded from the store.\n$", done.stderr)
    assert done.stdout.splitlines() == run(STUDY.replace("sys.argv[1]", "3"))
    assert list(folder.glob("jitonce/store/*/*.executable"))


def test_a_store_that_any_user_can_write_to(folder, command):
    (store := folder / "jitonce/store").mkdir(parents=True)
    store.chmod(0o777)
    (folder / "job.py").write_text("print('ran')")
    named, usual = cli("reuse", "--store", store, "job.py"), cli("reuse", "job.py")
    assert [(done.returncode, done.stdout) for done in (named, usual)] == [(2, ""), (0, "ran\n")]
    assert all(f"{store}: any user can write to it" in done.stderr for done in (named, usual))


def test_thirty_two_processes_that_start_at_once():
    first, _, third = run(FORKS + "at_once(range(32)); at_once([32]); at_once([33, 34])")
    assert first in ("[11]", "[10, 11]")
    assert third == "[10]"


def test_a_process_that_is_killed_while_it_writes(folder):
    source = FORKS + "at_once([1], die_in_a_write); at_once([1]); at_once([1])"
    assert run(source) == ["[-9]", "[11]", "[10]"]
    assert len(list(folder.glob("store/*/*.unfinished"))) == 1


def test_a_full_disk(folder):
    assert run(FORKS + "at_once([1], fill_the_disk); at_once([1])") == ["[21]", "[11]"]
    assert not list(folder.glob("store/*/*.unfinished"))


def test_a_users_own_disk_cache_goes_on_working(folder, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "cache")
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    source = FORKS.replace("handle.compiled", "handle.compiled + handle.loaded")
    source += "at_once([1]); at_once([1]); os.rename('store', 'old'); at_once([1]); at_once([1])"
    # What JAX has loaded cannot be serialised again, so the new store does not take it.
    assert run(source) == ["[11]", "[10]", "[12]", "[12]"]


@pytest.mark.parametrize(
    ("library", "pool"),
    [
        ("joblib", "joblib.Parallel(2)(joblib.delayed(work)(i) for i in range(8))"),
        (
            "multiprocessing",
            "multiprocessing.get_context('fork').Pool(2, None, (), 1).map(work, range(8), 1)",
        ),
    ],
)
def test_one_summary_for_a_pool(folder, command, library, pool):
    pytest.importorskip(library)
    early = "import jax\n" if library == "multiprocessing" else ""
    work = "def work(seed):\n    from fit import fit\n    fit(seed)\n"
    (folder / "pool.py").write_text(f"import {library}\n{early}{work}{pool}")
    done = cli("reuse", "pool.py")
    assert (done.returncode, done.stderr.count("jitonce reuse:")) == (0, 1), done.stderr
    avoided, compiled = map(int, re.findall(r"(\d+) (?:compiles|programs)", done.stderr))
    assert (avoided + compiled, compiled <= 4) == (8, True)
    assert "Still compiled" not in done.stderr


def test_sizes_that_differ_among_workers_are_named(folder, command):
    work = "import jax, numpy\ndef work(size):\n    jax.jit(lambda x: -x)(numpy.ones(size))\n"
    pool = "multiprocessing.get_context('fork').Pool(1, None, (), 1).map(work, (2, 2, 3, 4), 1)"
    (folder / "pool.py").write_text(f"{work}import multiprocessing\n{pool}")
    said = cli("reuse", "--no-store", "pool.py").stderr
    assert "in 4 processes.\n4 programs compiled." in said
    assert "pool.py:3  <lambda>: 2 more times" in said


def test_dask_workers_share_through_a_folder():
    pytest.importorskip("distributed")
    source = """\
import distributed, jitonce
def work(seed):
    from fit import fit
    with jitonce.reuse() as handle:
        fit(seed)
    return handle.compiled, handle.from_store
with distributed.Client(n_workers=2, host="127.0.0.1", dashboard_address=None) as client:
    client.register_worker_callbacks(lambda: jitonce.reuse(store="store"))
    a, b = client.nthreads()
    print([client.submit(work, i, workers=[w]).result() for i, w in enumerate([a, a, b])])
"""
    assert run(source) == ["[(1, 0), (1, 0), (0, 1)]"]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, -15), (signal.SIGINT, -2)])
def test_the_summary_comes_after_a_signal(folder, command, number, status):
    worker = "from fit import fit; import time; fit(1); print(flush=True); time.sleep(300)"
    (folder / "job.py").write_text(
        f"import subprocess, sys; subprocess.run([sys.executable, '-c', {worker!r}])"
    )
    with subprocess.Popen(
        [sys.executable, "-m", "jitonce", "reuse", "job.py"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as job:
        job.stdout.readline()
        os.killpg(job.pid, number)
        said = job.communicate(timeout=60)[1]
    assert job.returncode == status
    assert said.endswith("jitonce reuse: 0 compiles avoided.\n1 program compiled.\n")
