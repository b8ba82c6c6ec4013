"""The reference pages, from the docstrings and from the commands' help."""

import dataclasses
import inspect
import pkgutil
import textwrap
from collections.abc import Iterator
from typing import Any

import click

import jitonce
from jitonce import cli

# Any other name of `jitonce.__all__` is an error.
SECTIONS = {
    "Compiling once": "jit stable partial Stable static dynamic",
    "Control flow": "scan while_loop fori_loop cond switch",
    "Padding": "bucket pad",
    "The cache": "trace_reasons TraceReason cache_info clear_cache follow trust ignore_fields",
    "Sharing without edits": "reuse Reuse",
    "Watching": "watch end_warmup Watch Verdict Recompile Difference Finding Site",
    "Benchmarks": "asv.track",
    "Errors and warnings": "CaptureError RecompileError RecompileWarning ReuseWarning",
}
ONLY_FOR_THE_COMMANDS = ("stand_in_for", "timeline", "summary")

API_HEAD = """\
# Python reference

<!-- Written by `make docs` from the docstrings. -->

The examples assume `import jax, jax.numpy as jnp, numpy as np, jitonce`.
[What a diagnosis means](diagnosis.md) explains the fields of a watch's results."""
COMMANDS_HEAD = """\
# Command reference

<!-- Written by `make docs` from the commands' help. -->"""


def public() -> dict[str, Any]:
    names = " ".join(SECTIONS.values()).split()
    if missing := set(jitonce.__all__) - set(names):
        raise click.ClickException(f"{__file__}: SECTIONS lacks {', '.join(sorted(missing))}")
    return {name: pkgutil.resolve_name(f"jitonce.{name}") for name in names}


def api() -> str:
    parts, values = [API_HEAD], public()
    for title, names in SECTIONS.items():
        parts.append(f"## {title}")
        for name in names.split():
            parts += [f"### `{name}`", *_entry(name, values[name])]
    return "\n\n".join(parts) + "\n"


def _entry(name: str, value: Any) -> Iterator[str]:
    if inspect.isfunction(value):
        yield _fenced("python", f"jitonce.{name}{_parameters(value)}")
    for paragraph in (inspect.getdoc(value) or "").split("\n\n"):
        yield _fenced("pycon", paragraph) if paragraph.startswith(">>>") else paragraph
    if not inspect.isclass(value):
        return
    if issubclass(value, Exception):
        yield f"It is a subclass of `{value.__base__.__name__}`."
    elif fields := _fields(value):
        yield f"Fields: {', '.join(f'`{field}`' for field in fields)}."
    elif members := list(_members(value)):
        yield _table(["member", "what it is"], members)


def _parameters(function: Any) -> str:
    """Without annotations, which each release of Python prints in its own way."""
    plain = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(plain))


def _fields(cls: type) -> list[str]:
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    return list(getattr(cls, "_fields", ()))


def _members(cls: type) -> Iterator[list[str]]:
    for name, member in vars(cls).items():
        if not name.startswith("_") and name not in ONLY_FOR_THE_COMMANDS:
            yield [f"`{name}{'()' * inspect.isfunction(member)}`", inspect.getdoc(member) or ""]


def commands() -> str:
    root = click.Context(cli.main, info_name="jitonce")
    return "\n\n".join([COMMANDS_HEAD, *_help(cli.main), *_commands_of(root)]) + "\n"


def _commands_of(parent: click.Context) -> Iterator[str]:
    group = parent.command
    if not isinstance(group, click.Group):
        return
    for name in group.list_commands(parent):
        command = group.get_command(parent, name)
        assert command is not None
        context = click.Context(command, parent, name)
        yield f"## `{context.command_path}`"
        yield _fenced(
            "text", " ".join([context.command_path, *command.collect_usage_pieces(context)])
        )
        yield from _help(command)
        named = (p for p in command.params if isinstance(p, click.Option))
        records = filter(None, (p.get_help_record(context) for p in named))  # none if hidden
        if options := [[f"`{usage}`", said] for usage, said in records]:
            yield _table(["option", "what it does"], options)
        yield from _commands_of(context)


def _help(command: click.Command) -> Iterator[str]:
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        is_listing = paragraph.startswith("\b\n")  # click's mark for lines that it must not wrap
        yield _fenced("sh", textwrap.dedent(paragraph[2:])) if is_listing else paragraph


def _fenced(language: str, code: str) -> str:
    return f"```{language}\n{code}\n```"


def _table(header: list[str], rows: list[list[str]]) -> str:
    def line(cells: list[str]) -> str:
        return "| " + " | ".join(" ".join(c.replace("|", r"\|").split()) for c in cells) + " |"

    return "\n".join(map(line, [header, ["---"] * len(header), *rows]))
