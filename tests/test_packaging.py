import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def test_ci_runs_readme_test_command():
    command = next(line for line in (ROOT / "README.md").read_text().splitlines() if "bin/pytest" in line)
    assert command in (ROOT / ".ci" / "run").read_text()


@pytest.mark.parametrize("page", ["README.md", "docs/api.md"])
def test_python_examples_run(page, tmp_path):
    script = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "") and "optimal" in process.stdout


def test_only_compare_requires_fork():
    script = """
import os, signal, sys
import psutil  # which has other code for such systems
sys.modules.update(fcntl=None, resource=None)
del os.fork, signal.SIGHUP, signal.SIGKILL
from cmsl import *
from cmsl.cli import main
print(solve("example:zoo", columns=["hair", "milk"], backend="brute").status)
main()
"""
    command = [sys.executable, "-c", script, "compare", "example:zoo", "--scheduler", "unused"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.stdout == "optimal\n" and process.stderr.startswith("error: compare needs a system with fork")
