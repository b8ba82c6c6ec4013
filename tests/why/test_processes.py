"""Children, signals, and work that goes unwatched."""

import json
import os
import signal
import subprocess
import sys
import time

import cloudpickle
import psutil
import pytest

import jitonce
from jitonce.observe.processes import children

from helpers import cli, needs_jax

WORK = """\
def work(times=3):
    import jax
    return [int(jax.jit(lambda x: x + k)(1)) for k in range(times)]
"""


def write(folder, source):
    (folder / "train.py").write_text(source)
    (folder / "jobs.py").write_text(WORK)


def test_children_of_every_kind_are_followed_and_each_has_its_own_warm_up(tmp_path):
    source = """\
import multiprocessing, subprocess, sys
from jobs import work
if __name__ == "__main__":
    warm = "import jitonce, jobs; jobs.work(); jitonce.end_warmup()"
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            pool.map(work, [3])
    subprocess.run(f"{sys.executable} -c '{warm}' && true", shell=True)
"""
    write(tmp_path, source)
    done = cli("why", "--max-recompiles", 3, "--json", "out.json", "train.py", cwd=tmp_path)
    document = json.loads((tmp_path / "out.json").read_text())
    (entry,) = document["recompiles"]
    assert (done.returncode, document["compiles"], document["findings"]) == (1, 9, [])
    assert (entry["count"], entry["path"], document["warmup_recompiles"]) == (4, "k", 2)
    assert "in 3 processes" in done.stderr


def test_live_lines_come_while_it_runs_and_the_report_after_sigterm(tmp_path):
    write(tmp_path, "import jobs, sys\njobs.work(2)\nsys.stdin.read()")
    command = [sys.executable, "-m", "jitonce", "why", "--live", "--json", "out.json", "train.py"]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as job:
        line = next(line for line in job.stderr if line.startswith("jitonce"))
        job.terminate()
        report = job.stderr.read()
    assert "jobs.py:3: <lambda> recompiled" in line
    assert "in k: 0 -> 1" in line
    assert (job.returncode, "lost to 1 recompile" in report) == (-signal.SIGTERM, True)
    assert json.loads((tmp_path / "out.json").read_text())["compiles"] == 2


@pytest.mark.parametrize(
    ("ending", "status"), [("os._exit(0)", 0), ("os.kill(os.getpid(), 9)", 137)]
)
def test_an_abrupt_end_loses_nothing(tmp_path, ending, status):
    write(tmp_path, f"import jobs, os\njobs.work(2)\n{ending}")
    done = cli("why", "train.py", cwd=tmp_path)
    assert (done.returncode, "lost to 1 recompile" in done.stderr) == (status, True)


def test_the_script_keeps_its_signal_handlers_and_does_not_outlive_a_kill(tmp_path):
    source = "import os, signal, time\nsignal.signal(15, lambda *_: print('saved', flush=True))\n"
    write(tmp_path, source + "print(os.getpid(), flush=True)\ntime.sleep(60)")
    command = [sys.executable, "-m", "jitonce", "why", "train.py"]
    options = {"stdout": subprocess.PIPE, "text": True, "env": {**os.environ, "TMPDIR": tmp_path}}
    with subprocess.Popen(command, cwd=tmp_path, **options) as job:
        script = psutil.Process(int(job.stdout.readline()))
        job.terminate()
        assert job.stdout.readline() == "saved\n"
        job.kill()
        assert job.stdout.read() == ""
    assert not script.is_running() or script.status() != psutil.STATUS_SLEEPING


@pytest.mark.filterwarnings("ignore:os.fork")
def test_a_child_that_cannot_be_followed_fails_a_budget_only_if_it_runs_jax(tmp_path):
    with jitonce.watch(max_recompiles=0):
        subprocess.run([sys.executable, "-I", "-c", "sum(range(10**7))"], check=True)
    busy = "import jaxlib.xla_client, time\ntime.sleep(60)"
    with pytest.raises(jitonce.RecompileError, match="unwatched"), jitonce.watch(0) as seen:
        stray = subprocess.Popen([sys.executable, "-c", busy], env={}, preexec_fn=os.setsid)
        try:
            deadline = time.monotonic() + 60
            while not seen.findings and time.monotonic() < deadline:
                time.sleep(0.05)
        finally:
            stray.kill()
            stray.wait()
    assert [(found.kind, "import jaxlib" in found.detail) for found in seen.findings] == [
        ("unwatched", True)
    ]


def test_records_that_are_lost_fail_a_budget():
    with pytest.raises(jitonce.RecompileError, match="could not be passed on"), jitonce.watch(0):
        os.rename(folder := children._follower.folder, f"{folder}-moved")
    os.unlink(f"{folder}-moved/intact")
    os.rmdir(f"{folder}-moved")


def test_a_child_keeps_its_own_sitecustomize_and_path(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('theirs')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    command = [sys.executable, "-c", "import sys; print(sys.path, sys.modules)"]
    environment = dict(os.environ)
    with jitonce.watch():
        watched, folder = subprocess.check_output(command), children._follower.folder
    assert watched == subprocess.check_output(command)
    assert os.environ == environment
    assert not os.path.exists(folder) or psutil.Process().children()


def test_a_pool_serves_a_later_watch(tmp_path):
    source = """\
import concurrent.futures, multiprocessing, jitonce, jobs
if __name__ == "__main__":
    pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    for _ in range(2):
        with jitonce.watch() as seen:
            pool.submit(jobs.work, 2).result()
        print(seen.count, seen.findings)
"""
    write(tmp_path, source)
    assert subprocess.check_output([sys.executable, "train.py"], cwd=tmp_path) == b"1 []\n2 []\n"


@needs_jax("0.7.2")
def test_a_workers_recompile_is_left_to_the_command_too(tmp_path):
    source = """\
import concurrent.futures, multiprocessing, jobs
if __name__ == "__main__":
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(jobs.work, 2).result()
"""
    write(tmp_path, source)
    assert "`jitonce reuse`" in " ".join(cli("why", "train.py", cwd=tmp_path).stderr.split())


def test_a_child_that_the_script_does_not_wait_for_cannot_pass_the_budget(tmp_path):
    write(
        tmp_path, "import os, sys\nos.system(f'{sys.executable} -c \"import jobs; jobs.work()\" &')"
    )
    assert cli("why", "--max-recompiles", 0, "train.py", cwd=tmp_path).returncode == 1


def test_jitonce_may_be_what_imports_jax(tmp_path):
    write(tmp_path, "from jitonce import jit\njit(lambda x: x + 1)(1)")
    done = cli("why", "--max-recompiles", 0, "train.py", cwd=tmp_path)
    assert (done.returncode, "went to 1 compile" in done.stderr) == (0, True)


def test_code_that_cloudpickle_has_sent_keeps_its_file():
    def work():
        import jax

        return [jax.jit(lambda x: x + k)(1) for k in range(2)]

    with jitonce.watch() as seen:
        cloudpickle.loads(cloudpickle.dumps(work))()
    (entry,) = seen.recompiles
    assert (entry.file, entry.line) == (__file__, work.__code__.co_firstlineno + 3)


@pytest.mark.parametrize(("tasks_each", "kinds"), [(1, ["disk_cache"]), (4, [])])
def test_a_worker_for_each_task_compiles_anew(tmp_path, tasks_each, kinds):
    source = f"""\
import multiprocessing, jax, numpy as np
double = jax.jit(lambda x: 2 * x)
def work(i): return int(double(np.int32(i)))
with multiprocessing.get_context("fork").Pool(1, maxtasksperchild={tasks_each}) as pool:
    print(pool.map(work, range(4), 1))
"""
    write(tmp_path, source)
    done = cli("why", "--max-recompiles", 0, "--json", "out.json", "train.py", cwd=tmp_path)
    findings = json.loads((tmp_path / "out.json").read_text())["findings"]
    assert (done.returncode, done.stdout) == (0, "[0, 2, 4, 6]\n")
    assert [found["kind"] for found in findings] == kinds
    assert all("3 later workers" in found["detail"] for found in findings)


COUNTS_SIGNALS = """
import signal, sys, time
got = []
signal.signal(signal.SIGTERM, lambda *_: got.append(1))
for _ in range(3):
    print(len(got), flush=True)
    sys.stdin.readline()
    time.sleep(0.4)
print(len(got))
"""


@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_a_signal_reaches_the_script_once_whoever_is_sent_it(platform):
    code = (
        "import sys; from jitonce.observe.processes import supervisor\n"
        f"sys.platform = {platform!r}; supervisor.run(['-c', {COUNTS_SIGNALS!r}])"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], start_new_session=True, **pipes) as job:
        counts = [job.stdout.readline()]
        for send in (os.killpg, os.kill, os.killpg):
            send(job.pid, signal.SIGTERM)
            print(file=job.stdin, flush=True)
            counts.append(job.stdout.readline())
    assert list(map(int, counts)) == [0, 1, 2, 3]
