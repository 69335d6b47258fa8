"""Helpers for the tests of the command line."""

import os
import sys
from contextlib import contextmanager
from unittest.mock import patch

COMMAND = [sys.executable, "-m", "cmsl.cli"]


@contextmanager
def redirect_stdin(path):
    """Redirect both `sys.stdin` and file descriptor 0 from `path`, as a shell's `< path` does."""
    original_descriptor = os.dup(0)
    try:
        with open(path) as file, patch.object(sys, "stdin", file):
            os.dup2(file.fileno(), 0)
            yield
    finally:
        os.dup2(original_descriptor, 0)
        os.close(original_descriptor)
