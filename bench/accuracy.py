"""Print the accuracy tables of docs/learning.md, which also says how to get the wheels.

    python -m bench.accuracy classify --wheels DIR
    python -m bench.accuracy cluster --wheels DIR
    python -m bench.accuracy compare --wheels DIR --against CHECKOUT

Without --wheels, only the sets of scikit-learn and TensorLy are run.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, KFold

from fastrtt.learn import TensorClustering, TensorRidgeClassifier, TensorRidgeClassifierCV

from .accuracy_tasks import BUILT_IN, DESIGN, KEPT_ASIDE, split, task

# Takes fastrtt from the checkout in its first argument, but this module from the present one.
WITH_THEIRS = """
import sys
sys.path.insert(0, sys.argv.pop(1))
import fastrtt
del sys.path[0]
from bench.accuracy import main
main()
"""
MOST_CLUSTERED = 500
SEARCHED = {
    "Logistic": (LogisticRegression(max_iter=500), {"C": np.logspace(-1, 4, 6)}),
    "LDA": (
        LinearDiscriminantAnalysis(solver="lsqr"),
        {"shrinkage": [0.001, 0.01, 0.1, 0.3, 0.6, 0.9]},
    ),
}
RIVALS = "Ridge", *SEARCHED


def rivals(X, y, train, test):
    """Return each rival's test accuracy."""
    # A rotation onto the training samples' span loses nothing, and makes the rivals quick.
    flat = X.reshape(len(X), -1)
    rotation = PCA(svd_solver="full").fit(flat[train])
    unit = np.sqrt(rotation.explained_variance_.sum())
    seen, new = (rotation.transform(flat[rows]) / unit for rows in (train, test))
    # With two samples in a class, three folds are too many, and two leave LDA no scatter.
    has_few = np.unique(y[train], return_counts=True)[1].max() < 3
    folds = KFold(5) if has_few else 3
    models = [RidgeClassifierCV(alphas=np.logspace(-4, 3, 29))]
    models += [GridSearchCV(model, grid, cv=folds) for model, grid in SEARCHED.values()]
    return [model.fit(seen, y[train]).score(new, y[test]) for model in models]


def defaults(X, y, train, test):
    """Return the test accuracy of the plain classifier and of the cross-validated one."""
    models = TensorRidgeClassifier(), TensorRidgeClassifierCV()
    return [model.fit(X[train], y[train]).score(X[test], y[test]) for model in models]


def everyone(X, y, train, test):
    paper = TensorRidgeClassifier(1, standardize=False).fit(X[train], y[train])
    return [*rivals(X, y, train, test), paper.score(X[test], y[test]), *defaults(X, y, train, test)]


def accuracies(contest, data, n_splits):
    """Return percentages, with a row for each split."""
    X, y, groups = data
    return 100 * np.array([contest(X, y, *split(y, groups, seed)) for seed in range(n_splits)])


def rand_indices(X, y):
    """Return the adjusted Rand index of each way to cluster."""
    rows = np.sort(np.random.default_rng(0).permutation(len(y))[:MOST_CLUSTERED])
    X, y, count = X[rows], y[rows], len(np.unique(y))
    flat, means = X.reshape(len(X), -1), KMeans(count, n_init=10, random_state=0)
    found = [
        means.fit_predict(flat),
        means.fit_predict(PCA(10, random_state=0).fit_transform(flat)),
        TensorClustering(count, rank=1, standardize=False).fit_predict(X),
        TensorClustering(count).fit_predict(X),
    ]
    return [adjusted_rand_score(y, labels) for labels in found]


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_head(*columns):
    print_row("Task", *columns)
    print("|---" + "|--:" * len(columns) + "|")


def print_table(parts, measure, show):
    """Show each task's measures, and their means in each part and over all."""
    table = []
    for part, tasks in parts.items():
        for source, name, classes in tasks:
            table.append(measure(source, name, classes))
            show(f"{source}: {name}", table[-1])
        show(f"**Mean of {len(tasks)} {part}**", np.mean(table[-len(tasks) :], axis=0))
    if len(parts) > 1:
        show(f"**Mean of all {len(table)}**", np.mean(table, axis=0))


def gain(differences):
    return f"{differences.mean():+.2f} ± {differences.std(ddof=1) / np.sqrt(len(differences)):.2f}"


def classify(parts, options):
    def measure(source, _, classes):
        return accuracies(everyone, task(source, classes, options.wheels), options.splits)

    def show(name, runs):
        means = runs.mean(axis=0)
        lead = runs[:, -1] - runs[:, means[: len(RIVALS)].argmax()]
        print_row(name, *(f"{mean:.1f}" for mean in means), gain(lead))

    print_head(*RIVALS, "Paper", "Plain", "CV", "CV − best rival")
    print_table(parts, measure, show)
    X, y, _ = task("Pines", [2, 11])
    runs = accuracies(everyone, (X, y, None), options.splits)
    show("Pines: corn or soybean, fields not held out", runs)


def cluster(parts, options):
    def measure(source, _, classes):
        return rand_indices(*task(source, classes, options.wheels)[:2])

    def show(name, indices):
        print_row(name, *(f"{index:.2f}" for index in indices))

    print_head("k-means", "PCA, k-means", "Paper", "Default")
    print_table(parts, measure, show)
    pairs = [measure("Digits", "", pair) for pair in itertools.combinations(range(10), 2)]
    show("Digits: all 45 pairs", np.mean(pairs, axis=0))


def measure_defaults(parts, options):
    return {
        source + name: accuracies(defaults, task(source, classes, options.wheels), options.splits)
        for source, name, classes in itertools.chain(*parts.values())
    }


def dump(parts, options):
    print(json.dumps(measure_defaults(parts, options), default=np.ndarray.tolist))


def compare(parts, options):
    """Run the defaults of another checkout in a process of its own, on the same splits."""
    if not (options.against and os.path.isdir(os.path.join(options.against, "fastrtt"))):
        raise SystemExit("compare needs --against, with a folder that holds a checkout of fastrtt")
    command = [
        sys.executable,
        "-c",
        WITH_THEIRS,
        options.against,
        "dump",
        f"--splits={options.splits}",
    ]
    command += [f"--wheels={options.wheels}"] if options.wheels else []
    theirs = json.loads(subprocess.check_output(command))
    ours = measure_defaults(parts, options)

    def show(name, runs):
        means = (f"{mean:.1f}" for mean in runs.mean(axis=0))
        print_row(name, *means, *map(gain, (runs[:, 2:] - runs[:, :2]).T))

    print_head("Their plain", "Their CV", "Plain", "CV", "Plain's gain", "CV's gain")
    print_table(parts, lambda s, name, _: np.hstack([theirs[s + name], ours[s + name]]), show)


def main():
    tables = {each.__name__: each for each in (classify, cluster, compare, dump)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("table", choices=tables, help="dump is what compare reads")
    parser.add_argument("--wheels", help="the folder of the wheels that hold the other data sets")
    parser.add_argument("--against", help="the checkout to compare with")
    parser.add_argument("--splits", type=int, default=12, help="splits for each task")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn")  # some classes are smaller than a fold
    parts = {"design tasks": DESIGN, "kept aside": KEPT_ASIDE}
    if not options.wheels:
        parts = {"design tasks": [each for each in DESIGN if each[0] in BUILT_IN]}
    tables[options.table](parts, options)


if __name__ == "__main__":
    main()
