import pytest

import jitonce


@pytest.fixture(autouse=True)
def empty_cache():
    jitonce.clear_cache()
