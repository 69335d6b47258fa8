"""The presolve, which gives any backend an incumbent, an upper bound and a screened family."""

from cmsl.search.state import Search

PRESOLVE_LEVELS = ("none", "bounds", "clusters", "lp")


def run_presolve(level: str, search: Search) -> None:
    if level == "none":
        return
    from cmsl.methods.planning import presolve  # its kernels take time to import

    getattr(presolve, f"presolve_{level}")(search)
