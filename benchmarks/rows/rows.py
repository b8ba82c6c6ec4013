"""Adds, names and enters the rows of the version matrix. Run it from the repository's root."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import asv.config
import asv.environment
import asv.repo
import click
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

# What works with which JAX, where the packages' own metadata does not say. The first match holds.
# Each entry: (JAX releases, Python, further requirements, those of them that conda-forge supplies).
COMPANIONS = [
    (
        "<0.4.13",
        "3.10",
        ["equinox==0.10.1", "optax==0.1.4", "chex==0.1.6", "numpy==1.24.4", "scipy==1.10.1"],
        ["jaxlib", "numpy", "scipy"],
    ),
    (
        "<0.4.27",
        "3.11",
        ["equinox==0.11.10", "optax==0.2.1", "numpy==1.25.2", "scipy==1.11.4", "ml_dtypes==0.2.0"],
        [],
    ),
    ("<0.7", "3.11", [], []),
    ("<0.11", "3.11", ["flax"], []),
    (">=0.11", "3.12", ["flax"], []),
]
TOOLS = ["asv-runner", "pytest", "pytest-xdist", "hypothesis"]

gpu_option = click.option("--gpu", is_flag=True, help="Use the CUDA rows of asv.gpu.conf.json.")


def conf_path(gpu: bool) -> Path:
    return Path("asv.gpu.conf.json" if gpu else "asv.conf.json")


def resolve(requirements: list[str], python: str, left_out: list[str]) -> str:
    """Complete pins for the project with these requirements: names and versions only."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--no-header"]
    command += ["--no-annotate", "--python-version", python, "pyproject.toml", "-"]
    lines = [line for line in requirements if line.partition("==")[0] not in left_out]
    done = subprocess.run(command, input="\n".join(lines), text=True, capture_output=True)
    if done.returncode:
        raise click.ClickException(f"cannot resolve {', '.join(lines)}:\n{done.stderr}")
    return done.stdout


def environment(release: str, gpu: bool) -> Any:
    """asv's own object for a row."""
    conf = asv.config.Config.load(str(conf_path(gpu)))
    rows = {e.build_env_vars["JAX"]: e for e in asv.environment.get_environments(conf, None)}
    ordered = sorted(rows, key=Version)
    release = {"oldest": ordered[0], "newest": ordered[-1]}.get(release, release)
    if release not in rows:
        raise click.ClickException(f"no row for JAX {release}. The rows: {', '.join(ordered)}")
    return rows[release], conf, asv.repo.get_repo(conf)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("release")
@gpu_option
def add(release: str, gpu: bool) -> None:
    """Adds RELEASE (such as 0.9.2, or `latest`) as a row, with its pins, and prints its number."""
    if release == "latest":
        release = re.findall(r"^jax==(.+)$", resolve([], COMPANIONS[-1][1], []), re.MULTILINE)[0]
    try:
        version = Version(release)
    except InvalidVersion:
        raise click.ClickException(f"{release!r} is not a version, such as 0.9.2") from None
    _, python, companions, from_conda = next(c for c in COMPANIONS if version in SpecifierSet(c[0]))
    extra = "" if not gpu else "[cuda13]" if version >= Version("0.7") else "[cuda12]"
    wanted = [f"jax{extra}=={release}", *companions, *TOOLS]
    if version < Version("0.4.27"):  # JAX did not yet depend on its own jaxlib
        wanted.append(f"jaxlib=={release}")
    if from_conda:
        # Chex asks for a jaxlib, and the only ones that the resolver can see are later.
        pins = re.sub(r"jaxlib==.*", f"jaxlib=={release}", resolve(wanted, python, ["jaxlib"]))
    else:
        pins = resolve(wanted, python, [])
    Path(__file__).with_name(f"jax-{release}{'-cuda' * gpu}.txt").write_text(pins)

    row: dict[str, Any] = {"python": python, "env": {"JAX": release}}
    if from_conda:
        pinned = dict(line.split("==") for line in pins.split())
        row["req"] = {name: pinned[name] for name in from_conda}
    if gpu:
        row["env"]["JITONCE_DEVICE"] = "gpu"
    conf = json.loads(conf_path(gpu).read_text())
    rows = [*(other for other in conf["include"] if other["env"]["JAX"] != release), row]
    conf["include"] = sorted(rows, key=lambda other: Version(other["env"]["JAX"]))
    conf_path(gpu).write_text(json.dumps(conf, indent=2) + "\n")
    click.echo(release)


@main.command("list")
@gpu_option
def list_rows(gpu: bool) -> None:
    """Prints the rows' JAX releases as a JSON list."""
    conf = json.loads(conf_path(gpu).read_text())
    click.echo(json.dumps([row["env"]["JAX"] for row in conf["include"]]))


@main.command()
@click.argument("releases", nargs=-1, required=True)
@gpu_option
def select(releases: tuple[str, ...], gpu: bool) -> None:
    """Prints the options that make asv use these rows: releases, `oldest` or `newest`."""
    click.echo(" ".join(f"-E {environment(release, gpu)[0].name}" for release in releases))


@main.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("release")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@gpu_option
def python(release: str, arguments: tuple[str, ...], gpu: bool) -> None:
    """Runs a row's Python on the working tree's code, building the row if need be."""
    row, conf, repository = environment(release, gpu)
    row.create()
    row.install_project(conf, repository, repository.get_hash_from_name("HEAD"))
    variables = {**os.environ, "PYTHONPATH": str(Path("src").resolve())}
    sys.exit(subprocess.call([row.find_executable("python"), *arguments], env=variables))


if __name__ == "__main__":
    main()
