"""Run a native parser in a subprocess, because a corrupt or expanding file can crash it or exhaust the memory."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable

import psutil

from cmsl.data.limits import report_unreadable
from cmsl.errors import CmslError, InputError, enable_flag_syntax, uses_flag_syntax
from cmsl.runtime.machine import format_bytes
from cmsl.runtime.memory import get_available_bytes

_BASE_TIMEOUT = 60
_TIMEOUT_PER_BYTE = 1e-6


def run_isolated[T](parse: Callable[[], T], kind: str, byte_count: int, max_bytes: float) -> T:
    """Return the result of the picklable `parse`, which reads a `kind` of `byte_count` bytes within `max_bytes`."""
    max_bytes, timeout = int(min(max_bytes, get_available_bytes())), _BASE_TIMEOUT + _TIMEOUT_PER_BYTE * byte_count
    try:
        process = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=pickle.dumps((parse, kind, max_bytes, uses_flag_syntax())),
            capture_output=True,
            timeout=timeout,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "RUST_BACKTRACE": "0"},
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"this is not a readable {kind}: parsing exceeds the limit of {timeout:.0f} s") from None
    if process.returncode:
        raise InputError(f"this is not a readable {kind}: it is corrupt, or expands to over {format_bytes(max_bytes)}")
    if isinstance(result := pickle.loads(process.stdout), CmslError):
        raise result
    return result


if __name__ == "__main__":
    function, file_kind, memory_limit, uses_flags = pickle.load(sys.stdin.buffer)
    if uses_flags:
        enable_flag_syntax()
    if hasattr(psutil, "RLIMIT_AS"):
        soft_limit, hard_limit = (child := psutil.Process()).rlimit(psutil.RLIMIT_AS)
        limit = child.memory_info().vms + memory_limit
        child.rlimit(psutil.RLIMIT_AS, (limit if soft_limit < 0 else min(limit, soft_limit), hard_limit))
    try:
        with report_unreadable(file_kind):
            pickle.dump(function(), sys.stdout.buffer)
    except CmslError as error:
        pickle.dump(error, sys.stdout.buffer)
