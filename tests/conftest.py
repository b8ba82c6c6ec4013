import os
import subprocess
from importlib import metadata
from pathlib import Path

import pytest

# Most of the tests' time goes on compiling programs that run once, so by default XLA compiles
# them in haste. With `XLA_FLAGS=` the tests get the code that users get.
HASTE = "--xla_backend_optimization_level=0"
if metadata.version("jaxlib").startswith("0.10."):  # XLA aborts on a flag that it does not know
    HASTE += " --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
SECOND_DEVICE = "--xla_force_host_platform_device_count=2"  # for the tests of placement

os.environ["XLA_FLAGS"] = f"{SECOND_DEVICE} {os.environ.get('XLA_FLAGS', HASTE)}"
os.environ["JAX_PLATFORMS"] = "cpu"
if os.environ.get("JITONCE_DEVICE") == "gpu":  # for the library, `reuse` and the watch
    os.environ["JAX_PLATFORMS"] = "cuda,cpu"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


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
