import os

import pytest

from tests.fake_programs import install_programs


@pytest.fixture(scope="module", autouse=True)
def fake_programs(tmp_path_factory):
    """Put the fake external programs on PATH."""
    install_programs(directory := tmp_path_factory.mktemp("programs"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(directory), prepend=os.pathsep)
        yield
