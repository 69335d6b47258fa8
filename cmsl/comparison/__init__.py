"""Run backends against each other in isolation, check their claims, and report.

`driver.compare` is the entry point. It turns `cases` and `variants` into `job`s, which a `pool` runs locally or on a
cluster, each in a process that the `fork_server` starts and the `monitor` limits. The resulting `row`s go to the
`run_log`, through `crosscheck` and `shrink`, and into the `report` and the `figures`.
"""
