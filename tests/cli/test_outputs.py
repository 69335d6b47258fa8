"""No command replaces its input, and each checks that its outputs are writable before any work."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

import cmsl
from cmsl.cli.options import check_output
from tests.cli.support import redirect_stdin
from tests.support import invoke_cli

TABLE = "a,b\n" + "x,x\ny,y\n" * 20
_PR_CAPBSET_DROP = 24
_CAP_DAC_OVERRIDE = 1


def drop_permission_override():
    """Drop the capability with which root ignores file permissions. It takes effect at the next exec."""
    if os.geteuid() == 0:
        ctypes.CDLL(None).prctl(_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE, 0, 0, 0)


@pytest.mark.parametrize(
    "command",
    [
        "solve - -o in.pb",
        "solve - --plot link.svg",
        "edges - -o in.pb",
        "fit - -o in.pb",
        "score - -o in.pb",
        "encode - -o in.pb",
        "compare - -o in.pb",
    ],
)
def test_output_does_not_replace_redirected_input(tmp_path, command):
    (path := tmp_path / "in.pb").write_text(TABLE)
    (tmp_path / "link.svg").symlink_to(path)
    with redirect_stdin(path), chdir(tmp_path):
        process = invoke_cli(*command.split())
    assert (process.returncode, path.read_text()) == (1, TABLE) and "is the input" in process.stderr


def test_check_output_detects_input_under_any_name(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (path := tmp_path / "in.csv").write_text(TABLE)
    (tmp_path / "soft").symlink_to(path)
    (tmp_path / "hard").hardlink_to(path)
    pairs = [(path, "~/in.csv"), (cmsl.example("zoo"), "example:zoo"), (path, tmp_path / "soft")]
    for output, source in [*pairs, (tmp_path / "soft", path), (tmp_path / "hard", path)]:
        with pytest.raises(cmsl.InputError, match="is the input"):
            check_output(output, source)
    check_output(shutil.copy(path, tmp_path / "copy.csv"), path, "-", "example:zoo", "absent.csv")
    assert len(list(tmp_path.iterdir())) == 4


UNWRITABLE_COMMANDS = [
    "solve absent -o locked/out",
    "solve absent -o protected.truth.json",
    "solve absent -o link",
    "solve absent --plot locked/out.svg",
    "edges absent -o locked/out",
    "fit absent -o locked/out",
    "score absent -o locked/out",
    "encode absent -o locked/out.pb",
    "export absent -o locked/out.dot",
    "plot absent -o locked/out.svg",
    "sample absent -o locked/out",
    "impute absent absent -o locked/out",
    "predict absent absent --target a -o locked/out",
    "posterior absent --graphs locked/out",
    "solve absent --certificate locked/out",
    "generate chordal -n 0 -o protected.csv",
    "compare absent --plot locked",
    "compare absent --plot locked/new/figures",
    "compare example:zoo --backends dp -o locked/log",
]
_INVOKE_COMMANDS = """
import contextlib, json, sys
from tests.support import invoke_cli
for directory, command in json.load(sys.stdin).items():
    with contextlib.chdir(directory):
        process = invoke_cli(*command.split())
    print(json.dumps([process.returncode, process.stdout, process.stderr]))
"""


def test_unwritable_output_is_reported_before_any_work(tmp_path, subtests):
    """Run all commands in one unprivileged process, each in a separate directory."""
    commands = {str(tmp_path / str(index)): command for index, command in enumerate(UNWRITABLE_COMMANDS)}
    for directory in map(Path, commands):
        (directory / "locked").mkdir(0o555, parents=True)
        (directory / "protected.truth.json").touch(0o444)
        (directory / "link").symlink_to("locked/out")
    lines = subprocess.check_output(
        [sys.executable, "-c", _INVOKE_COMMANDS],
        input=json.dumps(commands).encode(),
        cwd=Path(__file__).parents[2],
        preexec_fn=drop_permission_override,
    ).splitlines()
    for (directory, command), (status, stdout, stderr) in zip(commands.items(), map(json.loads, lines), strict=True):
        with subtests.test(command):
            assert (status, stdout, stderr.count("\n")) == (1, "", 1)
            assert "Permission denied" in stderr and len(list(Path(directory).rglob("*"))) == 3


def test_existing_plot_directory_is_accepted_with_edge_file(tmp_path):
    (edges := tmp_path / "edges.txt").write_text("hair,milk\n")
    process = invoke_cli("compare", tmp_path / "absent", "--require-file", edges, "--plot", tmp_path)
    assert "there is no file or directory" in process.stderr
