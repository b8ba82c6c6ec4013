import sys
import textwrap

import pytest

import jitonce


@pytest.fixture(autouse=True)
def empty_cache():
    jitonce.clear_cache()


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes a module into a folder of installed packages, or of the user's, and imports it."""
    names = []

    def write(name, source, folder="site-packages"):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / f"{name}.py").write_text(textwrap.dedent(source))
        monkeypatch.syspath_prepend(tmp_path / folder)
        names.append(name)
        return __import__(name)

    yield write
    for name in names:
        del sys.modules[name]
