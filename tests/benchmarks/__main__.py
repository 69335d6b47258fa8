"""Time every feature, and print the tables of docs/benchmarks.md."""

import argparse
import tempfile
from pathlib import Path

import cmsl
from tests.benchmarks import (
    features,
    greedy,
    independence,
    models,
    peers,
    predictions,
    proofs,
    published,
    recovery,
    slices,
)

parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
parser.add_argument(
    "sections",
    nargs="*",
    metavar="SECTION",
    help="published, start-up, features, mixed, rank, proofs, posterior, certificates, junctor, gobnilp, dmscore, "
    "recovery, independence, greedy, slices, classifier, imputer, model, model-speed "
    "or multiple-imputation; default: all",
)
parser.add_argument(
    "--sizes", type=int, nargs="+", default=[14, 15], help="variables for Junctor; 17 takes half an hour"
)
parser.add_argument(
    "--tables",
    type=Path,
    nargs="+",
    default=[cmsl.example("voting")],
    help="tables for dmscore, greedy, slices and model",
)
parser.add_argument("--seed", type=int, default=0, help="for slices")
parser.add_argument(
    "--cases",
    nargs="+",
    default=["example:voting"],
    help="for proofs, posterior and certificates: a table and its options, as one argument",
)
parser.add_argument("--limited", nargs="+", default=["example:voting:4"], help="for gobnilp: TABLE:CLIQUE_SIZE")
parser.add_argument(
    "--targets",
    nargs="+",
    default=[f"{cmsl.example('clinic')}:smoker"],
    help="for classifier and imputer: TABLE:CLASS, or TABLE:CLASS:EXCLUDED,...",
)
parser.add_argument(
    "--directory", type=Path, nargs="+", action="extend", default=[], help="for published: where its tables are"
)
parser.add_argument(
    "--output-directory",
    type=Path,
    default=Path("build/published"),
    help="for published: receives cactus.svg, and log.jsonl, from which a rerun resumes",
)
parser.add_argument("--time-limit", type=float, default=4, help="for published: seconds for each run")
arguments = parser.parse_args()

with tempfile.TemporaryDirectory() as name:
    directory = Path(name)
    sections = {
        "published": lambda: published.benchmark_published(
            arguments.directory, arguments.output_directory, arguments.time_limit
        ),
        "start-up": lambda: features.benchmark_start_up(directory),
        "features": lambda: features.benchmark_features(directory),
        "mixed": lambda: features.benchmark_mixed(directory),
        "rank": lambda: features.benchmark_rank_score(directory),
        "proofs": lambda: proofs.benchmark_proofs(arguments.cases),
        "posterior": lambda: proofs.benchmark_posteriors(arguments.cases),
        "certificates": lambda: proofs.benchmark_certificates(directory, arguments.cases),
        "junctor": lambda: peers.benchmark_junctor(directory, arguments.sizes),
        "gobnilp": lambda: peers.benchmark_gobnilp(arguments.limited),
        "dmscore": lambda: peers.benchmark_dmscore(directory, arguments.tables),
        "recovery": lambda: recovery.benchmark_recovery(directory),
        "independence": independence.benchmark_independence,
        "greedy": lambda: greedy.benchmark_greedy(arguments.tables),
        "slices": lambda: slices.benchmark_slices(arguments.tables, arguments.seed),
        "classifier": lambda: predictions.benchmark_classifier(arguments.targets),
        "model": lambda: models.benchmark_model(arguments.tables),
        "model-speed": models.benchmark_model_speed,
        "multiple-imputation": models.benchmark_multiple_imputation,
        "imputer": lambda: predictions.benchmark_imputer(arguments.targets),
    }
    for section in set(arguments.sections) - sections.keys():
        parser.error(f"there is no section {section!r}")
    for section in arguments.sections or sections:
        sections[section]()
