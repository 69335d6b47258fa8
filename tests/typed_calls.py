"""mypy checks this file and reports an unused `ignore`, so each marked call must fail to type-check."""

from pathlib import Path

import cmsl


def call_with_valid_types() -> None:
    instance = cmsl.generate("bayes", 5, rows=100).instance
    cmsl.solve(instance, max_clique_size=3, time_limit=1)
    cmsl.compare({"generated": instance, "file": Path("table.csv")}, ["dp"], first=range(3, 5), ess=2)


def call_with_invalid_types() -> None:
    cmsl.slove(1)  # type: ignore[attr-defined]
    cmsl.solve(1)  # type: ignore[arg-type]
    cmsl.solve("table.csv", max_clique=3)  # type: ignore[call-arg]
    cmsl.load("table.csv", ess="1")  # type: ignore[arg-type]
    cmsl.compare("table.csv", time_limt=1)  # type: ignore[call-arg]
    cmsl.generate("bayes", 5, row=100)  # type: ignore[call-arg]
