"""The instances that ship with the package."""

from importlib import resources
from pathlib import Path

from cmsl.errors import InputError


def example(name: str) -> Path:
    """Return the path of a bundled instance, such as "clinic", "voting" or "zoo".

    >>> example("zoo").name
    'zoo.csv'
    """
    directory = Path(str(resources.files("cmsl_instances")))
    paths = {path.stem: path for path in directory.iterdir() if path.suffix in (".csv", ".txt", ".score")}
    if name not in paths:
        raise InputError(f"there is no example {name!r}; choose from {', '.join(sorted(paths))}")
    return paths[name]
