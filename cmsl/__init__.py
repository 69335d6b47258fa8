"""Learn score-optimal chordal Markov networks.

>>> import cmsl
>>> cmsl.solve(cmsl.example("zoo")).status
'optimal'
"""

import lazy_loader

# The names are listed in __init__.pyi. They load on first use, which keeps Numba out of `cmsl --help`.
__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)
# The estimators need an extra, and neither `import *` nor `help` may fail without it.
__all__ = [name for name in _names if not name.startswith("Chordal")]


def __dir__() -> list[str]:
    return __all__
