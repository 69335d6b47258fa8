"""`cmsl backends`."""

import json
from collections.abc import Iterator

from cmsl.cli.options import AsJson
from cmsl.errors import Unsupported
from cmsl.runtime.text import format_table


def run_backends(as_json: AsJson = False) -> None:
    """List the backends, with their availability and limits."""
    from cmsl.solving.registry import list_backend_names, load_backend

    listing: dict[str, dict] = {}
    for name in list_backend_names():
        try:
            backend = load_backend(name)
        except Unsupported as error:
            listing[name] = {"available": False, "reason": str(error)}
            continue
        reason = backend.missing()
        listing[name] = {"available": not reason, "reason": reason}
        listing[name] |= {key: getattr(backend, key) for key in ("summary", "limits", "exact", "presolve")}
        listing[name]["options"] = dict(backend.options)
    print(json.dumps(listing) if as_json else "\n".join(format_table(_format_rows(listing))))


def _format_rows(listing: dict[str, dict]) -> Iterator[tuple[str, str]]:
    for name, entry in listing.items():
        yield name, "available" if entry["available"] else f"unavailable: {entry['reason']}"
        if "summary" in entry:
            kind = "exact" if entry["exact"] else "heuristic"
            yield "", f"{entry['summary']} ({kind}; presolve {entry['presolve']})"
            yield "", f"limits: {entry['limits']}"
            if options := [f"{key}={json.dumps(value)}" for key, value in entry["options"].items()]:
                yield "", f"options: {', '.join(options)}"
