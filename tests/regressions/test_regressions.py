"""Small instances that once exposed a bug, which each file's `note` describes.

To add one, copy the file that `cmsl compare` or the campaign saved into this directory.
"""

import json
from pathlib import Path

import pytest

from cmsl.data.snapshot import SNAPSHOT_SUFFIX, read_snapshot
from cmsl.solving.presolve import PRESOLVE_LEVELS
from cmsl.solving.settings import Settings
from tests.campaign import BACKEND_LIMITS, DEFAULT_LIMITS, TIMEOUT, get_available_backends, run_and_check


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob(f"*{SNAPSHOT_SUFFIX}")), ids=lambda p: p.name)
def test_all_backends_solve_regression_instance(path):
    instance, seed = read_snapshot(path), json.loads(path.read_text())["seed"]
    backends = [name for name in get_available_backends() if instance.n <= BACKEND_LIMITS.get(name, DEFAULT_LIMITS)[0]]
    runs = {
        f"{name}+{level}": Settings(name, level, TIMEOUT, 1, seed) for name in backends for level in PRESOLVE_LEVELS
    }
    rows, faults = run_and_check(instance, runs)
    assert faults == [] and len(rows) >= len(PRESOLVE_LEVELS)
