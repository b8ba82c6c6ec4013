"""A package index on this machine, whose releases of JAX are all the installed one, renamed."""

import http.server
import io
import json
import ssl
import subprocess
import sys
import sysconfig
import threading
import zipfile

import pytest

# Release -> the day of January 2024 on which it came out.
RELEASES = {"1.0.0": 2, "1.0.1": 5, "1.0.2": 8, "1.0.3": 11, "1.0.4": 14, "1.1.0": 17}
YANKED, BROKEN = "1.0.2", "1.0.3"
DISGUISE = """
import site, sys
site.addsitedir({real!r})
if "boot.py" in " ".join(sys.orig_argv):
    import jax
    jax.__version__ = RELEASE
"""


def wheel(name, version, files, requires=(), tag="py3-none-any"):
    about = f"{name}-{version}.dist-info"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", "Provides-Extra: cpu"]
    files = {
        **files,
        f"{about}/METADATA": "\n".join([*lines, *(f"Requires-Dist: {r}" for r in requires), ""]),
        f"{about}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    files[f"{about}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{about}/RECORD"])
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text)
    return f"{name}-{version}-{tag}.whl", data.getvalue()


def wheels():
    """Each with the day on which it came out."""
    python = f"cp3{sys.version_info.minor}"
    tag = f"{python}-{python}-{sysconfig.get_platform().replace('-', '_').replace('.', '_')}"
    for release, day in RELEASES.items():
        disguise = f"RELEASE = {release!r}" + DISGUISE.format(real=sysconfig.get_path("purelib"))
        files = {"installed.py": disguise, "installed.pth": "import installed\n"}
        files |= {"equinox.py": "", "optax.py": ""}  # the real ones are slow to import
        needs = [f"jaxlib=={release}", "helper", *["nowhere"] * (release == BROKEN)]
        yield wheel("jax", release, files, needs), day
        yield wheel("jaxlib", release, {}, tag=tag), 28  # uploaded again, long afterwards
    for version, day in [("1", 1), ("2", 13), ("3", 25)]:
        yield wheel("helper", version, {"helper.py": f"VERSION = {version}\n"}), day
    yield wheel("optional", "1", {"optional.py": ""}), 13
    yield wheel("optional", "2", {"optional.py": ""}), 25
    yield wheel("young", "1", {"young.py": ""}, ["helper"]), 25


class Index(http.server.BaseHTTPRequestHandler):
    WHEELS = {name: (data, day) for (name, data), day in wheels()}
    errors, authorization, has_dates = {}, None, True  # by the start of a path, the next statuses

    def do_GET(self):
        due = [statuses for path, statuses in self.errors.items() if self.path.startswith(path)]
        if due and due[0]:
            return self.send_error(due[0].pop())
        if self.authorization not in (None, self.headers["Authorization"]):
            return self.send_error(401)
        last = self.path.strip("/").rpartition("/")[2]
        files = [
            {
                "filename": name,
                "url": f"/files/{name}",
                "hashes": {},
                **({"upload-time": f"2024-01-{day:02}T00:00:00Z"} if self.has_dates else {}),
                "yanked": f"-{YANKED}-" in name,
            }
            for name, (_, day) in self.WHEELS.items()
            if name.startswith(f"{last}-")
        ]
        page = json.dumps({"meta": {"api-version": "1.0"}, "name": last, "files": files}).encode()
        body = self.WHEELS[last][0] if last in self.WHEELS else page
        self.send_response(200 if files or last in self.WHEELS else 404)
        self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Index) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/simple", tmp_path_factory.mktemp("caches")
        server.shutdown()


@pytest.fixture
def index(served, monkeypatch, tmp_path):
    """Commands use that index, in an empty folder. The tests share a cache of environments."""
    address, caches = served
    monkeypatch.setenv("UV_DEFAULT_INDEX", address)
    monkeypatch.setenv("UV_CACHE_DIR", str(caches / "uv"))
    monkeypatch.setenv("JITONCE_CACHE_DIR", str(caches / "jitonce"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def empty_cache(index, monkeypatch, tmp_path):
    monkeypatch.setenv("JITONCE_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def faults(empty_cache, monkeypatch, tmp_path):
    """The index's class, on which a test may set faults. uv has cached nothing, and gives up."""
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    for name, value in {"errors": {}, "authorization": None, "has_dates": True}.items():
        monkeypatch.setattr(Index, name, value)
    return Index


@pytest.fixture
def secure(index, monkeypatch, tmp_path):
    """Serves the index over TLS, and gives the file of its certificate."""
    command = (
        "openssl req -x509 -newkey ed25519 -nodes -keyout key.pem -out cert.pem -subj /CN=index"
    )
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    subprocess.run(f"{command} {extensions}".split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Index) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"https://127.0.0.1:{server.server_port}/simple")
        yield "cert.pem"
        server.shutdown()


@pytest.fixture
def workload(index, tmp_path):
    """Writes a workload with this step, in which `new` is true from release 1.0.4 on."""

    def workload(step, top=""):
        (tmp_path / "mine.py").write_text(
            "import time, jax\nfrom installed import RELEASE\nSTEPS = 2\n"
            f"new, kept = RELEASE >= '1.0.4', jax.jit(abs)\n{top}\n"
            f"def workload(size):\n    return lambda i: {step}\n"
        )
        return "mine.py"

    return workload
