"""Skip conditions that several test modules share."""

import sys

import pytest

# The condition is the Python version, not the import, so that a missing pgmpy fails on Python 3.14.
requires_pgmpy = pytest.mark.skipif(sys.version_info >= (3, 15), reason="pgmpy 1.1 requires Python < 3.15")
