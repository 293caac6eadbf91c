"""Print the accuracy table of docs/learning.md: python bench/accuracy.py [--splits N]."""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifierCV
from sklearn.model_selection import train_test_split
from tensorly.datasets import load_covid19_serology, load_indian_pines

from fastrtt.learn import TensorRidgeClassifier, TensorRidgeClassifierCV

TRAINING_SIZES = 40, 60, 80, 100
MOST_TEST_SAMPLES = 500
COLUMNS = {
    "`rank=None`": lambda: TensorRidgeClassifier(rank=None),
    "`rank=1`": lambda: TensorRidgeClassifier(rank=1),
    '`rank="auto"`': TensorRidgeClassifier,
    "`whiten=0.25`": lambda: TensorRidgeClassifier(whiten=0.25),
    "CV": TensorRidgeClassifierCV,
}


def pines_patches():
    """Return 5 × 5 × 200 patches and the class of their centres. No two patches overlap."""
    scene = load_indian_pines()
    patches = scene.tensor.reshape(29, 5, 29, 5, 200).swapaxes(1, 2).reshape(-1, 5, 5, 200)
    return patches, scene.ticks[0][2::5, 2::5].ravel()


def tasks():
    """Yield the name, samples and labels of each task."""
    digits, serology = load_digits(), load_covid19_serology()
    sets = {
        "Digits": (digits.images, digits.target),
        "Pines": pines_patches(),
        "Serology": (serology.tensor, serology.ticks[0].astype(str)),
    }
    for source, name, classes in [
        ("Digits", "3 or 8", [3, 8]),
        ("Digits", "8 or 9", [8, 9]),
        ("Digits", "all 10", range(10)),
        ("Pines", "corn no-till or soybean min-till", [2, 11]),
        ("Pines", "6 corn and soybean classes", [2, 3, 4, 10, 11, 12]),
        ("Serology", "severe or deceased", ["Severe", "Deceased"]),
        ("Serology", "moderate or severe", ["Moderate", "Severe"]),
        ("Serology", "all 5", np.unique(sets["Serology"][1])),
    ]:
        X, y = sets[source]
        wanted = np.isin(y, classes)
        yield f"{source}: {name}", X[wanted], y[wanted]


def accuracies(X, y, seed, columns=COLUMNS):
    """Return the test accuracy in percent of tuned Ridge and then of each column, on one split."""
    n_train = min(TRAINING_SIZES[seed % len(TRAINING_SIZES)], 2 * len(y) // 3)
    train, test = train_test_split(
        np.arange(len(y)), train_size=n_train, stratify=y, random_state=seed
    )
    test, flat = test[:MOST_TEST_SAMPLES], X.reshape(len(X), -1).astype(float)
    ridge = RidgeClassifierCV(alphas=np.logspace(-4, 3, 29) * flat[train].var(axis=0).sum())
    scores = [ridge.fit(flat[train], y[train]).score(flat[test], y[test])]
    scores += [make().fit(X[train], y[train]).score(X[test], y[test]) for make in columns.values()]
    return 100 * np.array(scores)


def print_row(name, runs):
    """Print mean accuracies, and the last column's gain on the first with its standard error."""
    gains = runs[:, -1] - runs[:, 0]
    gain = f"{gains.mean():+.1f} ± {gains.std(ddof=1) / np.sqrt(len(gains)):.1f}"
    print("|", " | ".join([name, *(f"{mean:.1f}" for mean in runs.mean(axis=0)), gain]), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=40, help="random splits for each task")
    n_splits = parser.parse_args().splits
    print("| Task | Ridge |", " | ".join(COLUMNS), "| CV − Ridge |")
    print("|---" + "|--:" * (len(COLUMNS) + 2) + "|")
    table = []
    for name, X, y in tasks():
        table.append(np.array([accuracies(X, y, seed) for seed in range(n_splits)]))
        print_row(name, table[-1])
    print_row("Mean", np.mean(table, axis=0))


if __name__ == "__main__":
    main()
