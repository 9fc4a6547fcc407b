"""Real tables with missing values, and the error of filling hidden cells."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_digits
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import data
from benchmarks.timing import best_seconds, timed
from sksom import ReSTMap, metrics


def tables(data_dir):
    """Yield each table's name, its features, and classes that the map does not see."""
    penguins = pd.read_csv(data.located(data_dir, "tables/penguins.csv"))
    yield "penguins", penguins.drop(columns="species"), penguins["species"]
    yield "horse colic", *data.horse_colic(data_dir)
    yeast = np.load(data.located(data_dir, "tables/kohonen_yeast.npz"))
    series = [pd.DataFrame(yeast[key]).add_prefix(key) for key in yeast if key != "class"]
    yield "yeast", pd.concat(series, axis=1), yeast["class"]


def main():
    data_dir = data.parser(__doc__).parse_args().data_dir
    print("| Table | Shape | Missing | QE | TE | Purity |\n" + "|---" * 6 + "|")
    for name, frame, y in tables(data_dir):
        columns = make_column_transformer(
            (StandardScaler(), make_column_selector(dtype_include="number")),
            remainder=OneHotEncoder(),
        )
        model = make_pipeline(columns, ReSTMap((6, 6), random_state=0)).fit(frame)
        print(
            f"| {name} | {frame.shape} | {frame.isna().sum().sum()} "
            f"| {metrics.quantization_error(model, frame):.2f} "
            f"| {metrics.topographic_error(model, frame):.3f} "
            f"| {metrics.purity_score(y, model[-1].labels_):.2f} |"
        )

    fillers = {
        "column means": SimpleImputer().fit_transform,
        "ReSTMap": lambda X: ReSTMap(random_state=0).fit(X).impute(X),
        "KNNImputer": KNNImputer().fit_transform,
    }
    print("\n| Data | Method | RMSE | Below the means' | Seconds |\n" + "|---" * 5 + "|")
    for name, X in {
        "digits": load_digits().data,
        "cytometry": data.cytometry(data_dir)[0],
    }.items():
        hidden, errors = np.random.default_rng(0).random(X.shape) < 0.2, []
        for method, fill in fillers.items():
            seconds, filled = timed(fill, np.where(hidden, np.nan, X))
            errors.append(np.sqrt(np.mean((filled - X)[hidden] ** 2)))
            gain = 1 - errors[-1] / errors[0]
            print(f"| {name} | {method} | {errors[-1]:.3f} | {gain:.0%} | {seconds:.2f} |")

    X, som = data.tall()[0], ReSTMap((30, 30), random_state=0)
    one, fifth = (
        X.copy(),
        np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X),
    )
    one[0, 0] = np.nan
    fits = np.array([best_seconds(som.fit, rows) for rows in (one, fifth, X)])
    scores = [best_seconds(som.score_samples, rows[:50_000]) for rows in (fifth, X)]
    print(f"\ntall 30x30, fit with one NaN and 20%: {(fits[:2] / fits[2]).round(2)} times")
    print(f"score_samples with 20%: {scores[0] / scores[1]:.1f} times")


if __name__ == "__main__":
    main()
