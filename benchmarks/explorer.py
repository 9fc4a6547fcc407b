"""Time and size of the explorer's file, for a 30x30 map of 1,000,000 x 30."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline

from benchmarks import data
from benchmarks.timing import timed
from sksom import ReSTMap, SOMClusterer, TableEncoder, explore


def tables():
    numbers = pd.DataFrame(data.tall(1_000_000, 30)[0].astype(float)).add_prefix("sensor ")
    yield "30 numbers", numbers
    levels = np.array([f"level {letter}" for letter in "ABCDEFGH"])
    texts = {
        name: levels[pd.qcut(numbers[name], 8, labels=False)]
        for name in numbers.columns[:6]
    }
    yield "24 numbers, 6 categories", numbers.assign(**texts)


def save(model, X, path):
    explore(model, X).save(path)


def main():
    print("| Columns | Seconds | MB |\n" + "|---" * 3 + "|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "map.html"
        for name, X in tables():
            clusterer = SOMClusterer(ReSTMap((30, 30)), random_state=0)
            seconds, _ = timed(
                save, make_pipeline(TableEncoder(), clusterer).fit(X), X, path
            )
            print(
                f"| {name} | {seconds:.1f} | {path.stat().st_size / 1e6:.1f} |", flush=True
            )


if __name__ == "__main__":
    main()
