"""The classifier beside logistic regression, and the imputer beside `IterativeImputer`."""

import time
import warnings
from pathlib import Path

import numpy as np
import pandas
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import IterativeImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import cmsl
from tests.benchmarks.measure import format_time, print_heading, print_row
from tests.mixed_tables import generate_mixed_dataset


def read_case(case):
    """Return the name, frame and target of `case`, which is TABLE:CLASS or TABLE:CLASS:EXCLUDED,EXCLUDED."""
    path, target, *excluded = case.split(":")
    frame = pandas.read_csv(path)
    frame = frame[list(cmsl.load(path, exclude=excluded and excluded[0].split(",")).names)]
    return Path(path).stem, frame.dropna(subset=target), target


def benchmark_classifier(cases):
    print_heading("AUC", "Table, class", "cmsl", "Logistic regression")
    numbers = make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")
    encoder = make_column_transformer(numbers, remainder=OneHotEncoder(handle_unknown="ignore"))
    peers = cmsl.ChordalClassifier(), make_pipeline(encoder, LogisticRegression(max_iter=2000))
    folds = StratifiedKFold(5, shuffle=True, random_state=1)
    for name, frame, target in map(read_case, cases):
        rows = frame.drop(columns=target), frame[target]
        aucs = (cross_val_score(peer, *rows, scoring="roc_auc_ovr", cv=folds).mean() for peer in peers)
        print_row(f"{name}, {target}", *(f"{auc:.3f}" for auc in aucs))


def benchmark_imputer(cases):
    print_heading(
        "Imputation",
        "Table",
        *(f"{metric}, {imputer}" for metric in ("RMSE", "Wrong levels", "Time") for imputer in ("cmsl", "peer")),
    )
    tables = {
        name: np.column_stack(
            [c if c.dtype.kind in "if" else c.astype("category").cat.codes.where(c.notna()) for _, c in frame.items()]
        )
        for name, frame, _ in map(read_case, cases)
    }
    for kinds in ("c" * 30, "dc" * 15):
        tables[f"100,000 rows of {kinds[:2]}"] = np.array(generate_mixed_dataset(1, kinds, 100_000).columns, float).T
    warnings.simplefilter("ignore")
    for imputer in (cmsl.ChordalImputer(), IterativeImputer()):
        imputer.fit(mask_values(next(iter(tables.values())))[:500])  # loads the kernels
    for name, truth in tables.items():
        metrics = [measure_errors(imputer, truth) for imputer in (cmsl.ChordalImputer(), IterativeImputer())]
        print_row(name, *(metric for pair in zip(*metrics, strict=True) for metric in pair))


def mask_values(truth):
    return np.where(np.random.default_rng(1).random(truth.shape) < 0.1, np.nan, truth)


def measure_errors(imputer, truth):
    """Return the RMSE in standard units, the error rate of rounded columns with at most 10 values, and the time."""
    rows, start_time = mask_values(truth), time.perf_counter()
    imputed, elapsed_time = imputer.fit_transform(rows), time.perf_counter() - start_time
    is_masked = np.isnan(rows) & ~np.isnan(truth)
    is_discrete = np.array([len(np.unique(column[~np.isnan(column)])) <= 10 for column in truth.T])
    squares = (((imputed - truth) / np.nanstd(truth, axis=0)) ** 2)[is_masked & ~is_discrete]
    is_wrong = (imputed.round().clip(np.nanmin(truth, axis=0), np.nanmax(truth, axis=0)) != truth)[
        is_masked & is_discrete
    ]
    return (
        f"{squares.mean() ** 0.5:.3f}" * bool(len(squares)),
        f"{is_wrong.mean():.1%}" * bool(len(is_wrong)),
        format_time(elapsed_time),
    )
