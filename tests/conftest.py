import os
import subprocess
from pathlib import Path

import pytest

# Read when JAX starts its backend: a second device, for the tests of placement.
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
os.environ["JAX_PLATFORMS"] = "cpu"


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
