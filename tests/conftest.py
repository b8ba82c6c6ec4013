import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

# Most of the tests' time goes on compiling programs that run once, so by default XLA compiles
# them in haste. With `XLA_FLAGS=` the tests get the code that users get.
HASTE = "--xla_backend_optimization_level=0"
MORE_HASTE = []  # under which jitonce makes no constant an argument, unless it is told to
if metadata.version("jaxlib").startswith("0.10."):  # XLA aborts on a flag that it does not know
    MORE_HASTE = ["--xla_cpu_use_fusion_emitters=false", "--xla_cpu_parallel_codegen_split_count=1"]
SECOND_DEVICE = "--xla_force_host_platform_device_count=2"  # for the tests of placement

FLAGS = os.environ.get("XLA_FLAGS", " ".join([HASTE, *MORE_HASTE]))
os.environ["XLA_FLAGS"] = f"{SECOND_DEVICE} {FLAGS}"
os.environ["JAX_PLATFORMS"] = "cpu"
WANTS_GPU = os.environ.get("JITONCE_DEVICE") == "gpu"
if WANTS_GPU:  # for the library, `reuse` and the watch
    os.environ["JAX_PLATFORMS"] = "cuda,cpu"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


def pytest_sessionstart():
    """Where it sees no card, JAX drops `cuda` from its platforms without a word."""
    if os.environ.get("JITONCE_DEVICE", "cpu") not in ("cpu", "gpu"):
        raise pytest.UsageError("JITONCE_DEVICE must be cpu or gpu")
    if not WANTS_GPU:
        return
    code = "import jax; assert jax.default_backend() == 'gpu', 'it fell back to the CPU'"
    if (done := subprocess.run([sys.executable, "-c", code], capture_output=True)).returncode:
        said = done.stderr.decode().strip().splitlines()[-1:]
        raise pytest.UsageError(f"JITONCE_DEVICE=gpu, but JAX has no GPU: {''.join(said)}")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not WANTS_GPU:
        pytest.skip("needs a GPU, and JITONCE_DEVICE=gpu")


@pytest.fixture(autouse=True, scope="session")
def lifting_in_haste():
    """In this process. A child that is to share varying data needs `lifting_in_children`."""
    from jitonce._programs import self_test

    self_test._TESTED_FLAGS.update(MORE_HASTE)


@pytest.fixture(scope="module")
def lifting_in_children():
    with pytest.MonkeyPatch.context() as patch:
        flags = [flag for flag in os.environ["XLA_FLAGS"].split() if flag not in MORE_HASTE]
        patch.setenv("XLA_FLAGS", " ".join(flags))
        yield


class Repository:
    def __init__(self, root):
        self.root = Path(root)
        self.root.mkdir(exist_ok=True)
        self.git("init", "--initial-branch=main")

    def git(self, *arguments):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.org"
        command = ["git", *identity, *arguments]
        return subprocess.check_output(command, cwd=self.root, text=True).strip()

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def commit(self, files):
        self.write(files)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "-m", "Change")
        return self.git("rev-parse", "HEAD")


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A user's git repository, as the current folder."""
    made = Repository(tmp_path / "repository")
    monkeypatch.chdir(made.root)
    return made
