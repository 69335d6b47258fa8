"""Every feature through Python and through the command line, on generated inputs of two sizes."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyreadstat

import cmsl
from cmsl.data.interpret import build_dataset
from cmsl.data.options import Options
from cmsl.data.read import read_raw_table
from cmsl.data.score_files import save_scores
from cmsl.data.source import SourceFile
from cmsl.solving.encode import write_model
from tests.benchmarks.measure import (
    CMSL,
    format_time,
    measure_call,
    measure_process,
    print_heading,
    print_row,
    run_process,
)
from tests.mixed_tables import generate_mixed_dataset

SEED = 2027
SIZES = ((10_000, 12), (100_000, 120))  # rows and variables


class Job(NamedTuple):
    name: str
    python: Callable
    arguments: tuple = ()
    pgmpy: Callable | None = None


def print_jobs(title, sizes, generate_jobs):
    """Print one row for each job, with its three times at each size."""
    kinds = ("Python", "CLI", "pgmpy")
    times_by_job = {}
    for index, size in enumerate(sizes):
        for job in generate_jobs(*size):
            cells = times_by_job.setdefault(job.name, [None] * (3 * len(sizes)))
            cli = measure_process(*CMSL, *job.arguments).elapsed_time if job.arguments else None
            cells[3 * index : 3 * index + 3] = (
                measure_call(job.python),
                cli,
                job.pgmpy and measure_call(job.pgmpy),
            )
    columns = [f"{kind}, {rows:,} × {n}" for rows, n in sizes for kind in kinds]
    used = [any(cells[column] for cells in times_by_job.values()) for column in range(len(columns))]
    print_heading(title, "Job", *np.compress(used, columns))
    for name, cells in times_by_job.items():
        print_row(name, *(format_time(cell) for cell, is_used in zip(cells, used, strict=True) if is_used))


def write_categorical_file(directory, rows, n):
    path = directory / f"table-{rows}-{n}.csv"
    if not path.exists():
        cmsl.generate("bayes", n, rows=rows, seed=SEED).save(path)
    return path


def write_continuous_file(directory, rows, n):
    rng, path = np.random.default_rng(SEED), directory / f"continuous-{rows}-{n}.csv"
    values = rng.normal(size=(n, rows))
    for v in range(2, n):
        values[v] += rng.normal(0, 0.5, 2) @ values[rng.choice(v, 2, replace=False)]
    pd.DataFrame(values.T.round(5)).add_prefix("x").to_csv(path, index=False)
    return path


def build_solve_job(name, path, **options):
    flags = [word for key, value in options.items() for word in (f"--{key.replace('_', '-')}", value)]
    return Job(name, partial(cmsl.solve, path, **options), ("solve", path, *flags))


def generate_reader_jobs(directory, rows, n) -> Iterator[Job]:
    """On the command line, reading is timed with `verify` and a graph with no edges."""
    source, empty = write_categorical_file(directory, rows, n), directory / "empty.json"
    empty.write_text('{"edges": []}')
    frame, instance, size = pd.read_csv(source, dtype="category"), cmsl.load(source), 3 if n > 20 else n
    attributes = "".join(f"@attribute {name} {{{','.join(frame[name].cat.categories)}}}\n" for name in frame)
    codes = frame.apply(lambda column: column.cat.codes)
    writers = {
        "csv": lambda path: frame.to_csv(path, index=False),
        "parquet": frame.to_parquet,
        "arff": lambda path: path.write_text(
            f"@relation r\n{attributes}@data\n{frame.to_csv(index=False, header=False)}"
        ),
        "dat": lambda path: codes.to_csv(path, index=False, header=False, sep=" "),
        "csv.gz": lambda path: frame.to_csv(path, index=False),
        "sav": lambda path: pyreadstat.write_sav(codes, path),
        "xlsx": lambda path: frame[:10_000].to_excel(path, index=False),
        "score": lambda path: save_scores(cmsl.load(instance, max_clique_size=size), path, "junctor"),
        "jkl": lambda path: save_scores(cmsl.load(instance, max_clique_size=size), path, "jkl"),
    }
    for suffix, write in writers.items():
        path = directory / f"read.{suffix}"
        write(path)
        name = f"Read `.{suffix}`" + " (10,000 rows)" * (suffix == "xlsx")
        yield Job(name, partial(cmsl.load, path), ("verify", path, empty))
    yield Job("Read a DataFrame", partial(cmsl.load, frame))
    yield Job("Read an array", partial(cmsl.load, codes.to_numpy()))
    for suffix, format in (("score", "junctor"), ("jkl", "jkl")):
        target = directory / f"written.{suffix}"
        write = partial(save_scores, cmsl.load(instance, max_clique_size=size), target, format)
        yield Job(f"Score and write `.{suffix}`", write, ("score", source, "-o", target, "--max-clique-size", size))


def generate_score_jobs(directory, rows, n) -> Iterator[Job]:
    for score in ("bdeu", "bic"):
        yield build_solve_job(f"`{score}`", write_categorical_file(directory, rows, n), score=score)
    path = write_continuous_file(directory, rows, n)
    for score in ("gaussian-bic", "bge", "rank-bic"):
        yield build_solve_job(f"`{score}`", path, score=score)


def generate_backend_jobs(directory, rows, n) -> Iterator[Job]:
    path = write_categorical_file(directory, rows, n)
    max_variables = {"brute": 6, "dp": 18, "maxsat": 18, "cpsat": 18, "bnb": 18, "lp": n, "local": n, "auto": n}
    for backend in (name for name, max_n in max_variables.items() if n <= max_n):
        yield build_solve_job(f"`{backend}`", path, backend=backend)
    for suffix in ("wcnf", "pb") if n <= max_variables["cpsat"] else ():
        target = directory / f"model.{suffix}"
        yield Job(
            f"Encode `.{suffix}`",
            partial(write_model, cmsl.load(path), target),
            ("encode", path, "-o", target),
        )


def generate_model_jobs(directory, rows, n) -> Iterator[Job]:
    from pgmpy.inference import VariableElimination
    from pgmpy.models import DiscreteBayesianNetwork
    from pgmpy.sampling import BayesianModelSampling

    logging.getLogger("pgmpy").setLevel(logging.ERROR)
    path = write_categorical_file(directory, rows, n)
    result_path, model_path = directory / "result.json", directory / "model.json"
    result = cmsl.solve(path, backend="local", max_clique_size=3, backend_options={"effort": 0.01})
    model, frame = result.fit(), pd.read_csv(path, dtype="category")
    result.save(result_path)
    model.save(model_path)
    order = list(dict.fromkeys(name for clique in result.cliques for name in clique))
    network = DiscreteBayesianNetwork([tuple(sorted(edge, key=order.index)) for edge in result.edges])
    network.add_nodes_from(order)
    network.fit(frame)
    target, given = order[0], {order[-1]: frame[order[-1]][0]}

    yield Job("Verify", partial(cmsl.verify, result.instance, result.edges), ("verify", path, result_path))
    yield Job(
        "Fit",
        result.fit,
        ("fit", path, "--graph", result_path, "-o", directory / "again.json"),
        lambda: network.copy().fit(frame),
    )
    evidence = ("--given", "=".join(*given.items()))
    yield Job(
        "Query",
        partial(model.query, target, given),
        ("query", model_path, target, *evidence),
        lambda: VariableElimination(network).query([target], given, show_progress=False),
    )
    yield Job("Log-likelihood", partial(model.log_likelihood, frame), ("loglik", model_path, path))
    sampler = BayesianModelSampling(network)
    yield Job(
        "Sample",
        partial(model.sample, rows, 0),
        ("sample", model_path, "-n", rows, "-o", directory / "sample.csv"),
        partial(sampler.forward_sample, rows, show_progress=False),
    )
    for suffix in ("svg", "png"):
        plot_path = directory / f"plot.{suffix}"
        yield Job(f"Plot `.{suffix}`", partial(result.plot, plot_path), ("plot", result_path, "-o", plot_path))
    exported = directory / "exported.graphml"
    yield Job("Export", partial(model.export, exported), ("export", model_path, "-o", exported))
    generated = directory / "generated.csv"
    yield Job(
        "Generate",
        lambda: cmsl.generate("chordal", n, rows=rows).save(generated),
        ("generate", "chordal", "-n", n, "--rows", rows, "-o", generated),
    )


def generate_mixed_jobs(directory, rows, n) -> Iterator[Job]:
    """The second file lacks 5% of its values."""
    complete, incomplete = (write_mixed_file(directory, rows, n, fraction) for fraction in (0.0, 0.05))
    result_path, model_path, proof, written = (
        directory / name for name in ("r.json", "m.json", "proof.zip", "out.csv")
    )
    limit = {"max_clique_size": 3} if n > 20 else {}
    yield build_solve_job("Solve", complete, **limit)
    yield build_solve_job("With a certificate", complete, certificate=proof, **limit)
    result = cmsl.solve(complete, certificate=proof, **limit)
    result.save(result_path)
    yield Job(
        "Check it", partial(result.check_certificate, proof), ("verify", complete, result_path, "--certificate", proof)
    )
    if not limit:
        yield build_solve_job("The ten best graphs", complete, top=10)
        yield Job("Exact posterior", partial(cmsl.posterior, complete), ("posterior", complete))
        yield Job("Edge losses", partial(cmsl.edges, complete), ("edges", complete))
    yield build_solve_job("Solve with gaps", incomplete, **limit)
    result = cmsl.solve(incomplete, **limit)
    result.save(result_path)
    (model := result.fit()).save(model_path)
    yield Job("Fit with gaps", result.fit, ("fit", incomplete, "--graph", result_path, "-o", directory / "again.json"))
    yield Job(
        "Predict",
        partial(model.predict, incomplete, "x0"),
        ("predict", model_path, incomplete, "--target", "x0", "-o", written),
    )
    yield Job("Impute", partial(model.impute, incomplete), ("impute", model_path, incomplete, "-o", written))
    yield Job("Test the graph", partial(cmsl.implied_independences, result), ("test", incomplete, result_path))


def benchmark_mixed(directory):
    print_jobs(
        "Mixed and incomplete tables", ((2000, 12), (20_000, 12), (2000, 60)), partial(generate_mixed_jobs, directory)
    )


def write_mixed_file(directory, rows, n, missing_fraction=0.0):
    """Every other column is categorical."""
    table, path = generate_mixed_dataset(SEED, "dc" * (n // 2), rows), directory / f"mixed-{missing_fraction}.csv"
    columns = zip(table.variables, table.columns, strict=True)
    frame = pd.DataFrame({v.name: np.take(v.levels, values) if v.levels else values.round(3) for v, values in columns})
    frame.mask(np.random.default_rng(SEED).random(frame.shape) < missing_fraction).to_csv(path, index=False)
    return path


def benchmark_rank_score(directory):
    print_heading("Large tables under `rank-bic`", "Table", "Reading", "Reading and scores", "Solve", "Solve, CLI")
    for rows, n, missing_fraction, max_size in ((100_000, 30, 0.1, 4), (1_000_000, 50, 0, 2), (200, 2000, 0, 2)):
        path = write_mixed_file(directory, rows, n, missing_fraction)
        job = build_solve_job(
            f"{rows:,} × {n:,}, {missing_fraction:.0%} missing, cliques of {max_size}", path, max_clique_size=max_size
        )
        calls = partial(read_dataset, path), partial(cmsl.load, path), job.python
        times = [*map(measure_call, calls), measure_process(*CMSL, *job.arguments).elapsed_time]
        print_row(job.name, *map(format_time, times))


def read_dataset(path):
    options = Options.from_keywords({})
    return build_dataset(read_raw_table(SourceFile.from_path(path, None), options, is_training=True), options)


def benchmark_features(directory):
    print_jobs("Reading and writing", SIZES, partial(generate_reader_jobs, directory))
    print_jobs("Solving with each score", ((10_000, 12), (1_000_000, 15)), partial(generate_score_jobs, directory))
    print_jobs(
        "Solving with each backend", ((1_000, 6), (10_000, 16), (10_000, 22)), partial(generate_backend_jobs, directory)
    )
    print_jobs("Using a network", SIZES, partial(generate_model_jobs, directory))


def benchmark_start_up(directory):
    print_heading("Start-up", "Command", "Time")
    print_row("`cmsl --help`", format_time(measure_process(*CMSL, "--help").elapsed_time))
    for name, path in (
        ("8 variables", write_categorical_file(directory, 1000, 8)),
        ("`example:clinic`", "example:clinic"),
        ("`example:voting`", "example:voting"),
    ):
        cold_environment = os.environ | {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=directory)}
        print_row(
            f"The first solve after installing, {name}",
            format_time(run_process(*CMSL, "solve", path, env=cold_environment).elapsed_time),
        )
        print_row(f"A later solve, {name}", format_time(measure_process(*CMSL, "solve", path).elapsed_time))
    one_source, many_sources = (
        {str(seed): cmsl.generate("random", 4, seed=seed).instance for seed in range(count)} for count in (1, 101)
    )
    time_for_one, time_for_many = (
        measure_call(partial(cmsl.compare, cases, ["dp"])) for cases in (one_source, many_sources)
    )
    print_row("`compare`, to start one variant", format_time(time_for_one))
    print_row("`compare`, for each further run", format_time((time_for_many - time_for_one) / 100))
