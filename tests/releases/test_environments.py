"""Environments for releases: what goes into them, and how they are kept."""

import base64
import datetime
import json
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner
from packaging.version import Version

from jitonce._errors import InputError, Unavailable
from jitonce.cli import main
from jitonce.harness import sides
from jitonce.harness.releases import cache, pins, uv
from jitonce.harness.releases import index as listing

from helpers import cli


def get(release, extras=()):
    with cache.EnvironmentSupplier("cpu", extras, [], print) as supplier:
        return supplier.get(release)


def resolved(release, required=(), optional=()):
    found = listing.find(release)
    return set(pins.resolve(found, sys.executable, "cpu", required, optional).pins)


@pytest.fixture
def offline(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}/simple"
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        yield lambda: monkeypatch.setenv("UV_DEFAULT_INDEX", address)


def test_packages_are_those_of_the_releases_date(index):
    assert resolved("1.0.0") == {"jax==1.0.0", "jaxlib==1.0.0", "helper==1"}
    assert resolved("latest") == {"jax==1.1.0", "jaxlib==1.1.0", "helper==2"}


def test_what_is_asked_for_may_be_younger_but_moves_nothing_else(index):
    assert resolved("1.0.0", ["young"]) >= {"young==1", "helper==1"}
    assert "optional==1" in resolved("1.0.4", ["young", "optional"])
    assert "helper==3" in resolved("1.0.0", ["helper==3"])


def test_an_optional_package_is_left_out_where_it_does_not_fit(index):
    assert "optional==1" not in resolved("1.0.0", optional=["optional"])
    assert resolved("1.0.4", ["young"], ["nowhere", "optional"]) >= {"young==1", "optional==1"}


def test_a_local_project_is_tried_on_a_jax_that_it_does_not_allow(index, tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname = "mine"\nversion = "1"\ndependencies = ["jax==1.0.0", "optional"]\n'
        '[tool.uv]\noverride-dependencies = ["helper==3"]\n'
    )
    assert resolved("1.0.4", [pins.requirement(".")]) >= {"jax==1.0.4", "optional==1", "helper==2"}
    assert resolved("1.0.4", [pins.requirement("."), "young"]) >= {"jax==1.0.4", "young==1"}


@pytest.mark.parametrize(
    ("builds", "required", "chosen"),
    [((12, 13), [], 12), ((13,), [], 13), ((12, 13), ["jax[cuda13]"], 13)],
)
def test_which_cuda_a_gpu_gets(monkeypatch, builds, required, chosen):
    def of_its_date(release, python, lines, *options):
        return [f"plugin-cuda{n}" for n in builds if any(f"[cuda{n}]" in line for line in lines)]

    monkeypatch.setattr(pins, "of_its_date", of_its_date)
    release = listing.Release(Version("1.0.0"), datetime.datetime.now())
    assert pins.resolve(release, "python", "gpu", required, []).pins == [f"plugin-cuda{chosen}"]


def test_the_users_own_modules_are_never_fetched(empty_cache, tmp_path):
    (tmp_path / "optional.py").touch()
    (tmp_path / "young").mkdir()
    (tmp_path / "young/mine.py").touch()
    needs = [(tmp_path / "mine.py", name) for name in ("optional", "young.mine", "haiku.nets")]
    with sides.supplier("cpu", [], needs, print) as supplier:
        assert supplier.get("1.0.4").asked == ["dm-haiku"]


def test_running_on_a_release_and_again_without_a_network(workload, offline, monkeypatch, tmp_path):
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    call = "run", workload("kept(i)", "import optional\nNEEDS = ('optional',)"), "--repeat", 1
    first = cli(*call, "--jax", "1.1", "--json", "out.json")
    assert first.returncode == 0, first.stdout + first.stderr
    run = json.loads((tmp_path / "out.json").read_text())
    assert (run["environment"]["jax"], run["results"][0]["status"]) == ("1.1.0", "ok")
    assert subprocess.run([sys.executable, "-c", "import optional"], capture_output=True).returncode
    offline()
    again = cli(*call, "--jax", "jax==1.1.0")
    assert (again.returncode, "building" in again.stderr) == (0, False)


def test_releases_as_sides_import_the_working_tree(workload, repository, tmp_path):
    repository.commit({"src/library.py": "import helper\nfactor = helper.VERSION\n"})
    workload("kept(i + library.factor)", "import library")
    done = cli("compare", "jax==1.0.0", "jax==1.0.4", tmp_path / "mine.py", "--budget", 0)
    assert done.returncode == 1, done.stdout + done.stderr
    assert "holds 2 where A's holds 1" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--jax", "1.0.9"], "there is no JAX 1.0.9 that uv can see. The nearest: 1.0.4 and 1.1.0"),
        (["--jax", "newest"], "'newest' is not a release of JAX"),
        (["--jax", "1.0.2"], "JAX 1.0.2 was yanked"),
        (["--jax", "1.0.3"], "JAX 1.0.3 cannot be installed"),
        (["--jax", "1.0.0", "--with", "nowhere"], "nowhere was not found"),
        (["--jax", "1.0.0", "--with", "absent.whl"], "no such file or folder"),
        (["--jax", "1.0.0", "--with", "two words"], "not a path, nor a package"),
        (["--jax", "1.0.0", "--with", "jax==1.0.1"], "the release is chosen by"),
        (["--with", "helper"], "--with needs --jax"),
    ],
)
def test_a_wrong_call(empty_cache, arguments, message):
    done = CliRunner().invoke(main, ["run", "python_ints", *arguments])
    assert done.exit_code == 2
    assert message in done.output.splitlines()[-1]
    assert cache.all_cached() == []


def test_no_network(empty_cache, offline):
    offline()
    done = CliRunner().invoke(main, ["run", "python_ints", "--jax", "1.0.0"])
    assert (done.exit_code, len(done.output.splitlines())) == (2, 1)
    assert "cannot be reached" in done.output
    assert "secret" not in done.output


@pytest.mark.parametrize("path", ["/simple/helper", "/simple/optional", "/files/helper"])
@pytest.mark.parametrize("status", [503, 401, 403])
def test_a_passing_error_is_blamed_on_nothing_and_not_remembered(faults, path, status):
    def supplied():
        with cache.EnvironmentSupplier("cpu", [], ["optional"], print) as supplier:
            return supplier.get("1.0.4")

    faults.errors[path] = [status] * 99
    with pytest.raises(InputError, match="cannot be reached") as raised:
        supplied()
    assert not isinstance(raised.value, Unavailable)
    faults.errors.clear()
    assert "optional==1" in supplied().pins


def test_the_listing_is_tried_again_after_a_503(faults, monkeypatch):
    monkeypatch.delenv("UV_HTTP_RETRIES")
    faults.errors["/simple/jax"] = [503]
    assert listing.find("latest").name == "1.1.0"


def test_an_index_and_credentials_that_only_uv_has(faults, monkeypatch, tmp_path):
    address = os.environ["UV_DEFAULT_INDEX"]
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    (tmp_path / "uv.toml").write_text(
        f'[[index]]\nname = "ours"\nurl = "{address}"\ndefault = true'
    )
    monkeypatch.setenv("UV_CONFIG_FILE", "uv.toml")
    faults.authorization = f"Basic {base64.b64encode(b'me:secret').decode()}"
    with pytest.raises(InputError, match="credentials"):
        listing.find("latest")
    monkeypatch.setenv("UV_INDEX_OURS_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_OURS_PASSWORD", "secret")
    assert get("latest").jax == "1.1.0"


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_a_certificate_in_ssl_cert_file(faults, secure, monkeypatch):
    with pytest.raises(InputError, match="cannot be reached"):
        listing.find("latest")
    monkeypatch.setenv("SSL_CERT_FILE", secure)
    assert listing.find("latest").name == "1.1.0"


def test_an_index_without_dates(faults, capsys):
    faults.has_dates = False
    made = get("1.0.0")
    assert ("helper==3" in made.pins, made.is_dated) == (True, False)
    assert "gives no upload dates" in capsys.readouterr().out


@pytest.mark.parametrize("table", ["", "[pip]\nemit-index-url = true\n"])
def test_the_users_cutoff_changes_nothing(empty_cache, monkeypatch, tmp_path, table):
    (tmp_path / "uv.toml").write_text(f'{table}exclude-newer = "2024-01-03"\nresolution = "lowest"')
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    assert set(get("latest", ["young"]).pins) >= {"jax==1.1.0", "helper==2", "young==1"}


def test_the_releases_between_two_include_the_yanked(index):
    found = {release.name: release.obstacle for release in listing.between("1.0.1", "1.1")}
    assert found == {
        "1.0.1": None,
        "1.0.2": "was yanked",
        "1.0.3": None,
        "1.0.4": None,
        "1.1.0": None,
    }
    assert [release.name for release in listing.last_of_each_series()] == ["1.0.4", "1.1.0"]
    assert listing.find("previous").name == "1.0.4"


def test_no_uv(empty_cache, monkeypatch):
    monkeypatch.setitem(sys.modules, "uv", None)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match=r"(?s)needs uv.*jitonce\[bench\]"):
        get("1.0.0")


def test_two_runs_at_once_build_it_once(empty_cache, monkeypatch):
    calls, run = [], uv.run
    monkeypatch.setattr(uv, "run", lambda *args, **k: calls.append(args[0]) or run(*args, **k))
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(get, ["1.0.0"] * 2)
    assert first == second
    assert first.is_ready
    assert calls.count("venv") == 1


def test_an_interrupted_or_orphaned_environment_is_built_again(empty_cache):
    made = get("1.0.0")
    for lost in (made.folder / "jitonce.json", made.python):
        lost.unlink()
        (made.folder / "half-written").touch()
        assert "unfinished" in CliRunner().invoke(main, ["envs"]).output
        assert get("1.0.0").is_ready
        assert not (made.folder / "half-written").exists()


def test_listing_and_removing(empty_cache):
    def envs(*arguments):
        return CliRunner().invoke(main, ["envs", *arguments])

    assert "No environments" in envs().output
    get("1.0.1", ["young"])
    with cache.EnvironmentSupplier("cpu", [], [], print) as supplier:
        held = supplier.get("1.0.0")
        assert all(word in envs().output for word in ("1.0.0", "1.0.1", "young"))
        assert "no environment for 1.0.4" in envs("remove", "1.0.1", "1.0.4").output
        assert len(cache.all_cached()) == 2
        assert "in use" in envs("remove", "--all").output
        assert cache.all_cached() == [held]
    assert (envs("remove").exit_code, envs("remove", "1.0").exit_code, cache.all_cached()) == (
        2,
        0,
        [],
    )
