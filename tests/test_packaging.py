"""Installed outside the checkout, the package works: plain, and with each extra."""

import importlib.metadata
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

import jitonce
from jitonce._compat import backend

from helpers import JAX

ROOT = Path(__file__).parents[1]
SWEEP = "import jax\nfor rate in (0.1, 0.2, 0.3):\n    jax.jit(lambda x: rate * x)(1.0)\n"
WORKLOAD = "import jax\ndef workload(size):\n    return jax.jit(lambda i: i + {})\n"
LIBRARY = """
import jitonce
with jitonce.watch(max_recompiles=0):
    for _ in range(3):
        assert jitonce.jit(jitonce.stable(lambda x: 2 * x))(1.0) == 2
[getattr(jitonce, name) for name in jitonce.__all__]
"""


class Environment:
    """A new one, with JAX alone."""

    def __init__(self, folder):
        self.home = folder / "environment"
        self.variables = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
        self.variables["JITONCE_CACHE_DIR"] = str(folder / "cache")
        self.uv("venv", "--python", sys.executable, self.home)
        self.install(f"jax=={JAX}")
        (self.site,) = self.home.glob("lib/*/site-packages")

    def uv(self, *arguments):
        subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True)

    def install(self, *arguments):
        self.uv("pip", "install", "--python", self.home, *arguments)

    def packages(self):
        found = importlib.metadata.distributions(path=[str(self.site)])
        return {(package.name, package.version) for package in found}

    def size(self):
        return sum(file.stat().st_size for file in self.site.rglob("*"))

    def says(self, program, *arguments, status=0):
        command = [self.home / "bin" / program, *arguments]
        done = subprocess.run(command, env=self.variables, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def install_plain(self, source):
        packages, size = self.packages(), self.size()
        self.install(f"jitonce @ {source}")
        assert packages < self.packages()
        assert len(self.packages() - packages) <= 10
        assert self.size() - size < 10e6  # which leaves 20 MB for the bytecode that pip adds


def test_a_wheel(repository, tmp_path, lifting_in_children):
    environment = Environment(tmp_path)
    says = environment.says
    environment.uv("build", "-o", tmp_path, ROOT)  # an sdist, and the wheel from that
    (wheel,) = tmp_path.glob("jitonce-*.whl")
    repository.commit({"sweep.py": SWEEP, "step.py": WORKLOAD.format(1)})

    environment.install_plain(wheel.as_uri())
    says("python", "-c", LIBRARY)
    assert jitonce.__version__ in says("jitonce", "--version")
    assert "Needs jitonce[bench]" in says("jitonce", "--help")
    assert "recompiled 2 times" in says("jitonce", "why", "--html", "why.html", "sweep.py")
    assert "sweep.py" in Path("why.html").read_text()
    summary = says("jitonce", "reuse", "sweep.py")
    assert ("1 compile avoided" if backend.can_reuse() else "was off") in summary
    assert "executables in" in says("jitonce", "cache")
    commands = "list", "run", "compare", "bisect", "history", "envs", "report", "check"
    (line,) = {says("jitonce", name, "--json", "x", status=2).splitlines()[-1] for name in commands}
    assert shlex.split(line)[-2:] == ["jitonce[bench]", f"jax=={JAX}"]

    environment.uv(*shlex.split(line)[1:])
    assert "20 in 20" in says("jitonce", "run", "partial_scan", "--repeat", "1", "--json", "a.json")
    says("jitonce", "report", "a.json", "-o", "page.html")
    assert "partial_scan" in Path("page.html").read_text()
    repository.commit({"mine.py": "from step import workload as w\ndef workload(s): return w(s)"})
    repository.write({"step.py": WORKLOAD.format(2)})
    compare = "compare", "HEAD", ".", "mine.py", "--budget", "0"
    assert "DIFFERS" in says("jitonce", *compare, status=1)

    environment.install(f"jitonce[asv,flax,workloads] @ {wheel.as_uri()}")
    says("python", "-c", "import asv, jitonce.asv, jitonce.asv_plugin")
    assert {"flax", "blackjax", "diffrax", "optimistix"} < dict(environment.packages()).keys()


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_a_git_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    environment, source = Environment(tmp_path), f"git+{ROOT.as_uri()}"
    environment.install_plain(source)
    assert "jitonce[bench]" in environment.says("jitonce", "list", status=2)
    assert (environment.site / "jitonce/py.typed").exists()
    assert not (environment.site / "scenarios").exists()

    environment.install(f"jitonce[bench] @ {source}")
    assert "long_scan" in environment.says("jitonce", "list")
    assert "4 counts are as expected" in environment.says("jitonce", "check", "partial_scan")

    environment.install(f"jitonce[asv] @ {source}")
    assert "asv" in environment.says("asv", "--version")
