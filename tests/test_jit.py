import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest

from cmsl.runtime.jit import kernel

CALLER_SOURCE = (
    "from cmsl.runtime.jit import kernel\nfrom callee import inner\n\n@kernel\ndef outer():\n    return inner()\n"
)
CALLEE_SOURCE = "from cmsl.runtime.jit import inline\n\n@inline\ndef inner():\n    return {}\n"


def run_kernel(directory, prelude="", **environment):
    script = f"{prelude}\nfrom caller import outer; print(outer(), len(outer.stats.cache_hits))"
    base_environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-B", "-c", script]
    process = subprocess.run(command, cwd=directory, env=base_environment | environment, capture_output=True, text=True)
    assert process.stderr == ""
    return process.stdout.split()


def write_sources(directory, return_value):
    (directory / "caller.py").write_text(CALLER_SOURCE)
    (directory / "callee.py").write_text(CALLEE_SOURCE.format(return_value))


def test_cache_is_invalidated_by_callee_edit(tmp_path):
    write_sources(tmp_path, 1)
    assert [run_kernel(tmp_path), run_kernel(tmp_path)] == [["1", "0"], ["1", "1"]]
    write_sources(tmp_path, 2)
    assert run_kernel(tmp_path) == ["2", "0"]


def test_kernel_runs_without_writable_cache_directory(tmp_path):
    write_sources(tmp_path, 1)
    blocker = tmp_path / "__pycache__"
    blocker.write_text("a file, so that not even root can create the directory")
    assert run_kernel(tmp_path, HOME=str(blocker), XDG_CACHE_HOME=str(blocker)) == ["1", "0"]


def test_failed_cache_write_leaves_no_stale_code(tmp_path):
    """The file size limit admits an index like Numba's, but no machine code."""
    write_sources(tmp_path, 1)
    run_kernel(tmp_path)
    (tmp_path / "caller.py").write_text(CALLER_SOURCE.replace("inner()", "inner() + 10"))
    limit_file_size = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3072, 3072))"
    assert [run_kernel(tmp_path, limit_file_size), run_kernel(tmp_path)] == [["11", "0"], ["11", "0"]]
    assert len(list((tmp_path / "__pycache__").iterdir())) == 1


def test_edit_after_import_leaves_no_stale_code(tmp_path):
    write_sources(tmp_path, 1)
    edit = f"import pathlib, caller; pathlib.Path('callee.py').write_text({CALLEE_SOURCE.format(2)!r})"
    assert [run_kernel(tmp_path, edit), run_kernel(tmp_path)] == [["1", "0"], ["2", "0"]]


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def double_value(x):
    return 2 * x


def test_corrupt_cache_file_is_replaced(cache_directory):
    kernel(double_value)(1)
    (file,) = cache_directory.rglob("*.nb?")
    content = file.read_bytes()
    flipped = content[:2000] + bytes([content[2000] ^ 1]) + content[2001:]
    for corrupt_content in (b"", content[:10], content[:-1], bytes(len(content)), flipped):
        file.write_bytes(corrupt_content)
        for hits in (0, 1):
            dispatcher = kernel(double_value)
            assert (dispatcher(21), len(dispatcher.stats.cache_hits)) == (42, hits)


def test_cache_is_invalidated_by_field_reordering(tmp_path):
    (tmp_path / "caller.py").write_text(
        "from cmsl.runtime.jit import kernel\nfrom callee import Pair\n\n"
        "@kernel\ndef first(pair):\n    return pair.a\n\n"
        "outer = lambda: first(Pair(a=1, b=2))\nouter.stats = first.stats\n"
    )
    for fields in ("a b", "b a"):
        (tmp_path / "callee.py").write_text(f"import collections\nPair = collections.namedtuple('Pair', {fields!r})")
        assert run_kernel(tmp_path) == ["1", "0"]


def test_concurrent_processes_keep_all_signatures(tmp_path):
    write_sources(tmp_path, 1)
    (tmp_path / "caller.py").write_text(
        CALLER_SOURCE.replace("outer()", "outer(x=0)").replace("inner()", "inner() + x")
    )
    preludes = [f"import caller; assert caller.outer({x}) == 1 + {x}" for x in (2, 0.5)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda prelude: run_kernel(tmp_path, prelude), preludes))
    assert run_kernel(tmp_path, "\n".join(preludes)) == ["1", "3"]
