"""`cmsl verify`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from cmsl.cli.load_options import with_load_options
from cmsl.cli.options import AsJson, Source


@with_load_options
def run_verify(
    source: Source,
    result: Annotated[Path, Argument(metavar="RESULT.json", help='A result, or any object with "edges".')],
    loading: dict[str, Any],
    certificate: Annotated[Path | None, Option(metavar="PROOF", help="Also check this certificate.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check a saved or hand-edited graph against the data, and score it.

    The file is read with the options that the result records, except for those given here.
    The report states the problem, and lists the fields that were not checked.
    """
    from cmsl.solving.audit import audit_file

    report = audit_file(source, result, loading, certificate)
    print(json.dumps({"valid": True} | asdict(report)) if as_json else report)
