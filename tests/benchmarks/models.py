"""The default model beside regressions and sequential trees, on halves of real tables, and on simulated ones."""

import time
import warnings

import numpy as np
import pandas as pd
from scipy.stats import nbinom, norm
from scipy.stats import t as student
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import cmsl
from tests.benchmarks.measure import format_time, measure_call, print_heading, print_row

_MAX_ROWS = 4000
_MIN_LEVEL_COUNT = 10
_MIN_CONTINUOUS_VALUES = 50
_TIME_LIMIT = 2


def split_table(path):
    """Return two random halves of the complete rows, without sparse columns and without the rows of rare labels."""
    frame = pd.read_csv(path)[list(cmsl.load(path).names)]
    frame = frame.loc[:, frame.isna().mean() < 0.2].dropna().sample(frac=1, random_state=0)[:_MAX_ROWS]
    for name in frame.select_dtypes(exclude="number"):
        frame = frame[frame.groupby(name)[name].transform("size") >= _MIN_LEVEL_COUNT].astype({name: str})
    frame = frame.loc[:, frame.nunique() > 1]
    return frame[::2], frame[1::2]


def encode_numerically(frame):
    return pd.get_dummies(frame, dtype=float).to_numpy(float)


def sample_sequential_trees(frame, count, rng):
    """Draw each column from the donors in its leaf of a tree on the earlier columns, as synthpop does by default."""
    donors, inputs, outputs = {}, np.zeros((len(frame), 1)), np.zeros((count, 1))
    for name, column in frame.items():
        is_numeric = column.dtype.kind in "if"
        tree = (DecisionTreeRegressor if is_numeric else DecisionTreeClassifier)(min_samples_leaf=5, random_state=0)
        leaves, targets = tree.fit(inputs, column).apply(inputs), tree.apply(outputs)
        order = np.argsort(leaves)
        rows = order[rng.integers(*(np.searchsorted(leaves[order], targets, side) for side in ("left", "right")))]
        donors[name], encoded = column.to_numpy()[rows], encode_numerically(frame[[name]])
        inputs, outputs = np.hstack([inputs, encoded]), np.hstack([outputs, encoded[rows]])
    return pd.DataFrame(donors)


def measure_auc(samples, rows):
    """Return how well boosting tells `samples` from `rows`. At 0.5 it cannot."""
    inputs = encode_numerically(pd.concat([samples.astype(dict.fromkeys(rows.select_dtypes("number"), float)), rows]))
    labels, folds = np.arange(len(inputs)) < len(samples), StratifiedKFold(3, shuffle=True, random_state=0)
    return cross_val_score(
        HistGradientBoostingClassifier(max_iter=60), inputs, labels, scoring="roc_auc", cv=folds
    ).mean()


def measure_predictions(model, training, held_out):
    """Return pairs of log-losses, pairs of RMSEs, and (prediction's tenth, is covered) for the 90% intervals."""
    losses, errors, coverage = [], [], []
    for name, truth in held_out.items():
        inputs = encode_numerically(pd.concat([training, held_out]).drop(columns=name))
        inputs = np.split((inputs - inputs.mean(axis=0)) / inputs.std(axis=0), [len(training)])
        predictions = model.predict(held_out, name, skip_unknown=True)
        if levels := model.levels.get(name):
            peer = LogisticRegression(max_iter=300).fit(inputs[0], training[name].astype(str))
            labels = pd.Series(levels).astype(truth.dtype).astype(str)
            tables = (
                pd.DataFrame(np.column_stack(list(predictions.values())[1:]), columns=labels),
                pd.DataFrame(peer.predict_proba(inputs[1]), columns=peer.classes_),
            )
            rows = np.flatnonzero(truth.isin(training[name]))
            columns = (table.columns.get_indexer(truth.astype(str))[rows] for table in tables)
            losses.append(
                [-np.log(t.to_numpy()[rows, c].clip(1e-6)).mean() for t, c in zip(tables, columns, strict=True)]
            )
            continue
        means = predictions[name], LinearRegression().fit(inputs[0], training[name]).predict(inputs[1])
        errors.append([np.sqrt(np.mean((mean - truth) ** 2)) / truth.std() for mean in means])
        if truth.nunique() >= _MIN_CONTINUOUS_VALUES and truth.value_counts(normalize=True).max() < 0.05:
            is_covered = truth.between(predictions[f"q5({name})"], predictions[f"q95({name})"])
            coverage += zip(means[0].argsort().argsort() * 10 // len(truth), is_covered, strict=True)
    return losses, errors, coverage


def benchmark_model(tables):
    metrics = [f"{metric}, {method}" for metric in ("AUC", "Log-loss", "RMSE") for method in ("cmsl", "peer")]
    print_heading("Samples and predictions", "Table", *metrics)
    warnings.simplefilter("ignore")
    results, coverage = [], []
    for path in tables:
        training, held_out = split_table(path)
        model = cmsl.solve(training, time_limit=_TIME_LIMIT).fit()
        training, held_out = training[list(model.variables)], held_out[list(model.variables)]
        trees = sample_sequential_trees(training, len(held_out), np.random.default_rng(0))
        aucs = [measure_auc(samples, held_out) for samples in (pd.DataFrame(model.sample(len(held_out), 0)), trees)]
        losses, errors, covered = measure_predictions(model, training, held_out)
        coverage += covered
        results.append([*aucs, *(x for pairs in (losses, errors) for x in np.mean(pairs or [[np.nan] * 2], axis=0))])
        print_row(path.stem, *(f"{x:.3f}".replace("nan", "") for x in results[-1]))
    print_row("Mean", *(f"{x:.3f}" for x in np.nanmean(results, axis=0)))
    print_heading("Coverage of 90% intervals", "Tenth of the predictions", *range(1, 11))
    print_row("Continuous columns", *(f"{x:.0%}" for x in pd.DataFrame(coverage).groupby(0)[1].mean()))


def generate_survey(row_count, column_count, rng):
    """Return a chain of normal, skewed, count, rating, binary and nominal columns."""
    latent, columns = rng.normal(size=row_count), {}
    margins = (
        lambda z: (170 + 10 * z).round(1),
        lambda z: np.exp(z).round(2),
        lambda z: np.searchsorted(norm.ppf(nbinom(2, 0.3).cdf(range(60))), z),
        lambda z: np.digitize(z, [-1, -0.3, 0.4, 1.2]),
        lambda z: np.array(["no", "yes"], object)[(z > 0.5) * 1],
        lambda z: np.array(list("cadb"), object)[np.digitize(z, [-0.7, 0, 0.7])],
    )
    for v in range(column_count):
        latent = 0.6 * latent + 0.8 * rng.normal(size=row_count)
        columns[f"v{v}"] = margins[v % len(margins)](latent)
    return pd.DataFrame(columns)


def benchmark_model_speed():
    print_heading("Speed of the model, with 30 columns", "Work", "Time")
    rng = np.random.default_rng(0)
    frame = generate_survey(1_000_000, 30, rng)
    training, incomplete = frame[:100_000], frame.mask(rng.random(frame.shape) < 0.1)
    model = (result := cmsl.solve(training)).fit()
    print_row("Solve 100,000 rows", format_time(result.seconds["total"]))
    for work, call in {
        "Fit and sample 100,000 rows": lambda: result.fit().sample(len(training)),
        "Sample 1,000,000 rows": lambda: model.sample(len(frame)),
        "Impute a tenth of 1,000,000 rows' values": lambda: model.impute(incomplete),
    }.items():
        print_row(work, format_time(measure_call(call)))
    start_time = time.perf_counter()
    sample_sequential_trees(training, len(training), rng)
    print_row("Sequential trees, 100,000 rows", format_time(time.perf_counter() - start_time))


def pool_slope(imputations, response, inputs):
    """Return the coefficient of `inputs[0]` in a linear regression, and its 95% margin, by Rubin's rules."""
    estimates, variances = [], []
    for _, rows in imputations[imputations[".imp"] > 0].groupby(".imp"):
        design = np.column_stack([rows[inputs].astype(float), np.ones(len(rows))])
        coefficients, (squares,), *_ = np.linalg.lstsq(design, rows[response].astype(float))
        estimates.append(coefficients[0])
        variances.append(squares / (len(rows) - len(coefficients)) * np.linalg.inv(design.T @ design)[0, 0])
    between = (1 + 1 / len(estimates)) * np.var(estimates, ddof=1)
    total = np.mean(variances) + between
    return np.mean(estimates), student.ppf(0.975, (len(estimates) - 1) * (total / between) ** 2) * np.sqrt(total)


def generate_regression(setting, row_count, rng):
    """Return rows in which y has the slope 0.1 on x given z and w, and that lack two fifths of some columns."""
    z, w, noise, error = rng.normal(size=(4, row_count))
    x = 0.6 * z + 0.8 * noise
    x, w = (np.exp(0.7 * x), (w + z > 0.5) * 1.0) if setting == "skewed" else (x, w)
    frame = pd.DataFrame({"y": 0.1 * x + 0.5 * z + 0.4 * w + error, "x": x, "z": z, "w": w})
    if setting == "x, given y":
        return frame.assign(x=frame.x.mask(rng.random(row_count) < norm.cdf(frame.y / 1.2 - 0.36)))
    return frame.mask(rng.random(frame.shape) < 0.4)


def benchmark_multiple_imputation(repeat_count=100):
    print_heading("A slope of 0.1 after 20 imputations of 1,000 rows", "Missing", "Mean estimate", "95% coverage")
    for setting in ("any", "skewed", "x, given y"):
        results = []
        for seed in range(repeat_count):
            frame = generate_regression(setting, 1000, np.random.default_rng(seed))
            imputations = pd.DataFrame(cmsl.solve(frame).fit().impute(frame, draws=20, seed=seed))
            results.append(pool_slope(imputations, "y", ["x", "z", "w"]))
        estimates, margins = np.transpose(results)
        print_row(setting, f"{estimates.mean():.3f}", f"{np.mean(abs(estimates - 0.1) <= margins):.0%}")
