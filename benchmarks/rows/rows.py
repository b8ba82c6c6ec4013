"""Adds, names and enters the rows of the version matrix. Run it from the repository's root."""

import importlib.metadata
import json
import os
import platform
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import asv.config
import asv.environment
import asv.repo
import click
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from jitonce._errors import InputError
from jitonce.harness.releases import index, pins, uv

import pin_files

# What works with which JAX, where the packages' own metadata does not say. The first match holds.
COMPANIONS = {
    "<0.4.13": ["equinox==0.10.1", "optax==0.1.4", "chex==0.1.6"],
    "<0.4.27": ["equinox==0.11.10", "optax==0.2.1"],
    "<0.7": [],
    "<0.10": ["flax"],
    ">=0.10": ["flax", "diffrax", "blackjax"],
}
TOOLS = ["asv-runner", "pytest", "pytest-xdist", "hypothesis"]
# Of what `jitonce[bench]` requires: all that comes with JAX, and what builds environments.
LEFT_OUT = ("jax", "numpy", "scipy", "uv")
# Before 0.4.13 only conda-forge has a jaxlib, and none for ARM Linux.
CONDA_BEFORE, CONDA_PYTHON = Version("0.4.13"), "3.10"
WITH_CONDA = {"numpy": "1.24.4", "scipy": "1.10.1"}
CUDA_13 = Version("0.7")  # earlier releases have CUDA 12 under either option

CONFS = {None: "asv.conf.json", 13: "asv.gpu.conf.json", 12: "asv.cuda12.conf.json"}


def cuda_options(command: Callable[..., None]) -> Callable[..., None]:
    for flag, cuda in (("--gpu", 13), ("--cuda12", 12)):
        said = f"Use the CUDA {cuda} rows of {CONFS[cuda]}."
        option = click.option(flag, "cuda", flag_value=cuda, type=int, default=None, help=said)
        command = option(command)
    return command


def resolve(release: index.Release, cuda: int | None) -> tuple[dict[str, Any], list[str]]:
    """A row's settings for asv, and its complete pins."""
    required = map(Requirement, importlib.metadata.requires("jitonce") or ())
    own = [
        f"{r.name}{r.specifier}"
        for r in required
        if r.marker is None or r.marker.evaluate({"extra": "bench"})
    ]
    companions = next(v for k, v in COMPANIONS.items() if release.version in SpecifierSet(k))
    lines = [*(line for line in own if pins.name_in(line) not in LEFT_OUT), *companions, *TOOLS]
    if release.version >= CONDA_BEFORE:
        release.check_installable()
        python = f"3.{max(11, min(release.pythons))}"
        jax = pins.jax_requirement(release, cuda and (cuda if release.version >= CUDA_13 else 12))
        return {"python": python}, pins.with_later(release, python, jax, lines)
    supplied = {"jaxlib": release.name, **WITH_CONDA}
    lines += [f"jax=={release.name}", *(f"{name}=={v}" for name, v in WITH_CONDA.items())]
    # Chex asks for a jaxlib, and the only ones that the resolver can see are later.
    found = pins.compiled(lines, CONDA_PYTHON)
    found = [f"jaxlib=={release.name}" if pins.name_in(p) == "jaxlib" else p for p in found]
    return {"python": CONDA_PYTHON, "req": supplied}, found


def environment(release: str, cuda: int | None) -> Any:
    """asv's own object for a row."""
    conf = asv.config.Config.load(CONFS[cuda])
    rows = {e.build_env_vars["JAX"]: e for e in asv.environment.get_environments(conf, None)}
    ordered = sorted(rows, key=Version)
    release = {"oldest": ordered[0], "newest": ordered[-1]}.get(release, release)
    if release not in rows:
        raise click.ClickException(f"no row for JAX {release}. The rows: {', '.join(ordered)}")
    return rows[release], conf, asv.repo.get_repo(conf)


def obstacle(row: Any) -> str | None:
    release = row.build_env_vars["JAX"]
    is_arm_linux = sys.platform == "linux" and platform.machine() in ("aarch64", "arm64")
    if is_arm_linux and Version(release) <= CONDA_BEFORE:  # 0.4.13 has no wheel for it either
        return f"JAX {release} has no jaxlib for ARM Linux"
    return None


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("release")
@cuda_options
def add(release: str, cuda: int | None) -> None:
    """Adds RELEASE (such as 0.9.2, or `latest`) as a row, with its pins, and prints its number."""
    try:
        found = index.find(release)
        row, pinned = resolve(found, cuda)
    except (InputError, uv.UvError) as error:
        raise click.ClickException(str(error)) from None
    if cuda and not any("cuda" in pin for pin in pinned):
        raise click.ClickException(f"JAX {found.name} has no build for CUDA {cuda}")
    row["env"] = {"JAX": found.name}
    row["env"] |= {"JITONCE_DEVICE": "gpu"} if cuda else {}
    row["env"] |= {"JITONCE_CUDA": "12"} if cuda == 12 else {}
    pin_files.path_for(row["env"]).write_text("".join(f"{pin}\n" for pin in pinned))
    conf = json.loads(Path(CONFS[cuda]).read_text())
    rows = [*(other for other in conf["include"] if other["env"]["JAX"] != found.name), row]
    conf["include"] = sorted(rows, key=lambda other: Version(other["env"]["JAX"]))
    Path(CONFS[cuda]).write_text(json.dumps(conf, indent=2) + "\n")
    click.echo(found.name)


@main.command("list")
@cuda_options
def list_rows(cuda: int | None) -> None:
    """Prints the rows' JAX releases as a JSON list."""
    conf = json.loads(Path(CONFS[cuda]).read_text())
    click.echo(json.dumps([row["env"]["JAX"] for row in conf["include"]]))


@main.command()
@click.argument("releases", nargs=-1, required=True)
@cuda_options
def select(releases: tuple[str, ...], cuda: int | None) -> None:
    """Prints the options that make asv use these rows: releases, `oldest` or `newest`."""
    rows = [environment(release, cuda)[0] for release in releases]
    for why in filter(None, map(obstacle, rows)):
        click.echo(f"{why}, so its row is left out.", err=True)
    if all(map(obstacle, rows)):  # with no -E, asv would run every row
        raise click.ClickException("no row is left to run")
    click.echo(" ".join(f"-E {row.name}" for row in rows if not obstacle(row)))


@main.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("release")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@cuda_options
def python(release: str, arguments: tuple[str, ...], cuda: int | None) -> None:
    """Runs a row's Python on the working tree's code, building the row if need be."""
    row, conf, repository = environment(release, cuda)
    if why := obstacle(row):
        raise click.ClickException(why)
    row.create()
    row.install_project(conf, repository, repository.get_hash_from_name("HEAD"))
    variables = {**os.environ, "PYTHONPATH": str(Path("src").resolve())}
    sys.exit(subprocess.call([row.find_executable("python"), *arguments], env=variables))


if __name__ == "__main__":
    main()
