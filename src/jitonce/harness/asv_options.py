"""Finds the options and the config with which asv was called.

asv tells a `setup_cache` neither its options nor which config it read, and tells an existing
environment nothing at all. So they are read from the command line of the parent asv process.
"""

import argparse
import contextlib
import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from jitonce import _files

_CONFIGS = ("asv.conf.json", "asv.conf.jsonc")
_STRING = r'"(?:\\.|[^"\\])*"'


@dataclass
class AsvOptions:
    """What the harness needs from asv's command line and config file."""

    root: Path  # the folder of the config
    results_dir: Path
    quick: bool = False
    attributes: dict[str, str] = field(default_factory=dict)  # from `--attribute`
    default_timeout: float = 0.0
    commit: str | None = None  # that the results are stored under, as the user wrote it


def find(suite: Path) -> AsvOptions:
    """Returns the options of the asv process that is running the benchmark module `suite`."""
    folder, arguments = _asv_process()
    options = _options(arguments)
    if folder is None:  # asv was called from Python, or not at all
        above = suite.resolve().parents
        folder = next((f for f in above if any((f / n).exists() for n in _CONFIGS)), above[1])
    root = Path(os.environ.get("ASV_CONF_DIR", folder))
    names = [Path(options.config).name] if options.config else _CONFIGS
    text = next((_files.read_text(root / name) for name in names if (root / name).exists()), "")
    return AsvOptions(
        root,
        root / _setting(text, "results_dir", "results"),
        options.quick,
        dict(item.partition("=")[::2] for item in options.attribute),
        float(_setting(text, "default_benchmark_timeout", 0)),
        options.set_commit_hash or os.environ.get("ASV_COMMIT"),
    )


def _asv_process() -> tuple[Path | None, list[str]]:
    """Returns the asv process's working folder, which is its config's, and its arguments."""
    for process in psutil.Process().parents():
        with contextlib.suppress(psutil.Error):
            words = process.cmdline()
            for position, word in enumerate(words[:4]):
                if re.search(r"(^|/|^-m)asv(/__main__\.py)?$", word):
                    return Path(process.cwd()), words[position + 1 :]
    return None, []


def _options(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--quick", "-q", action="store_true")
    parser.add_argument("--attribute", "-a", action="append", default=[])
    parser.add_argument("--config")
    parser.add_argument("--set-commit-hash")
    parser.add_argument("-e", "-k", "-n", "-p", "-s", "-v", action="store_true")  # as in `-eq`
    parser.add_argument("-b", "-E", "-f", "-j", "-m", nargs="?")
    return parser.parse_known_args([w for w in arguments if not re.match(r"-s\d", w)])[0]  # --steps


def _setting(config: str, name: str, default: str | float) -> Any:
    """Reads a string or a number from asv's JSON, which may have comments and trailing commas."""
    code = re.sub(rf"({_STRING})|//.*|/\*[\s\S]*?\*/", r"\1", config)
    found = re.search(rf'\b{name}"?\s*:\s*({_STRING}|[\d.eE+]+)', code)
    return json.loads(found[1]) if found else default
