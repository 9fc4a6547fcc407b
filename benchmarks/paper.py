"""The ReST paper's experiments, with its procedure and with our defaults.

Each section prints a table and saves paper_SECTION.png.
"""

import itertools
import warnings
from functools import cache, partial
from unittest import mock

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import kstest, spearmanr
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.utils.parallel import Parallel, delayed

from benchmarks import data
from sksom import ReSTMap, metrics, plot
from sksom._backends.numba.rows import NumbaRows

DATA_SETS = ["mnist", "fashion", "devanagari10"]
images = cache(data.images)


def procedures(side, steps=30_000, **changes):
    """Return the maps of section 3.2, with a section's changes, and of the defaults."""
    options = {
        "solver": "sgd",
        "self_adaptation": "always",
        "init": "random",
        "assign": "energy",
        "max_iter": steps,
        "phases": (5000 / steps, 10_000 / steps, 20_000 / steps),
        "batch_size": 100,
        "learning_rate": 0.05,
        "adaptation_rate": 1.0,
        "radius_start": side / 4,
        "radius_end": 0.1,
        "tol": 0,
    }
    default = ReSTMap((side, side), random_state=0)
    return {"paper": clone(default).set_params(**options | changes), "defaults": default}


def fit_all(maps, X):
    """Fit the maps side by side, since a batch of 100 rows keeps only one core busy."""
    return Parallel(n_jobs=-1)(delayed(som.fit)(X) for som in maps)


def panels(rows, cols):
    return plt.subplots(rows, cols, figsize=(4 * cols, 3.2 * rows), layout="constrained")[1]


def row(*cells):
    texts = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def adaptation(load, seeds):
    """3.3: s is higher and o lower where the data is dense."""
    X = np.random.default_rng(0).normal(0.5, 0.15, (10_000, 2))
    row("Procedure", "Rank correlation of density with s", "with o", "TE")
    for axes, (name, som) in zip(panels(2, 2), procedures(10).items(), strict=True):
        som.fit(X)
        density = -np.linalg.norm(som.prototypes_ - 0.5, axis=1)
        values = {"s": som.selectivities_, "o": som.activity_offsets_}
        correlations = [spearmanr(density, value).statistic for value in values.values()]
        row(name, *correlations, metrics.topographic_error(som, X))
        for ax, (letter, value) in zip(axes, values.items(), strict=True):
            plt.colorbar(ax.scatter(*som.prototypes_.T, c=value), ax=ax, label=letter)
            ax.set_title(name)


def organization(load, seeds):
    """3.4: order, and activities with and without self-adaptation, on the test split."""
    row(
        "Data",
        "Procedure",
        "QE",
        "TE",
        "Units used",
        "Medians",
        "KS",
        "Medians without",
        "KS",
    )
    cases = itertools.product(DATA_SETS, procedures(10).items())
    for axes, (data_set, (name, som)) in zip(panels(6, 3), cases, strict=True):
        X, _, X_test, _ = load(data_set)
        som = clone(som).set_params(output="log_activities")
        maps = [som.fit(X), clone(som).set_params(self_adaptation="never").fit(X)]
        cells = [
            metrics.quantization_error(som, X_test),
            metrics.topographic_error(som, X_test),
        ]
        cells.append(np.count_nonzero(metrics.hit_counts(som, X_test)))
        for ax, fitted in zip(axes[1:], maps, strict=True):
            logs = fitted.transform(X_test)
            medians = np.exp(logs.mean(axis=0))
            misfit = kstest(
                (logs - np.log(0.1)) / np.log(3), "norm", method="asymp"
            ).statistic
            cells += [f"{medians.min():.3f} to {medians.max():.3f}", float(misfit.mean())]
            plot.ActivityDisplay.from_estimator(fitted, X_test, unit=44, ax=ax)
            ax.set_title(f"self_adaptation={fitted.self_adaptation!r}")
        shape = (int(X.shape[1] ** 0.5),) * 2
        plot.MosaicDisplay.from_estimator(som, image_shape=shape, ax=axes[0])
        axes[0].set_title(f"{data_set}, {name}")
        row(data_set, name, *cells)


def dead_units(load, seeds):
    """Why most units never win under the paper's procedure, on MNIST."""
    X, _, X_test, _ = load("mnist")
    energy_sums = NumbaRows.energy_sums

    def with_peak_one(rows, prototypes, objective):
        # The BMUs stay those of ZPC. Only the size of the step changes.
        around, sums = objective.neighborhood, energy_sums(rows, prototypes, objective)
        mass = around.row_weights.sum() * around.col_weights[1].sum()
        return sums._replace(pull=sums.pull * sums.pull.dtype.type(mass))

    row("Neighbourhood", "Change", "QE", "TE", "Units used")
    cases = [
        ("sum 1", {}),
        ("peak 1", {}),
        ("sum 1", {"self_adaptation": "never"}),
        ("sum 1", {"init": "sample"}),
        ("sum 1", {"radius_end": 0.6}),
    ]
    for ax, (scale, change) in zip(panels(1, len(cases)), cases, strict=True):
        som = procedures(10, **change)["paper"]
        sums = with_peak_one if scale == "peak 1" else energy_sums
        with mock.patch.object(NumbaRows, "energy_sums", sums):
            som.fit(X)
        errors = (
            metrics.quantization_error(som, X_test),
            metrics.topographic_error(som, X_test),
        )
        row(scale, change, *errors, np.count_nonzero(metrics.hit_counts(som, X_test)))
        plot.HitsDisplay.from_estimator(som, X_test, ax=ax)


def boundaries(load, seeds):
    """3.5: by how much periodic boundaries raise the test split's QE above ZPC's."""
    sides = [5, 7, 10, 15]
    row("Data", "Procedure", *(f"K = {side}" for side in sides))
    for ax, data_set in zip(panels(1, 3), DATA_SETS, strict=True):
        X, _, X_test, _ = load(data_set)
        for name in ["paper", "defaults"]:
            maps = []
            for side, seed, boundary in itertools.product(
                sides, range(seeds), ["zpc", "periodic"]
            ):
                start, end = (2.5, 1.0) if side == 5 else (side / 4, 1.5)
                both = procedures(side, 40_000, radius_start=start, radius_end=end)
                maps.append(both[name].set_params(boundary=boundary, random_state=seed))
            errors = [metrics.quantization_error(som, X_test) for som in fit_all(maps, X)]
            errors = np.reshape(errors, (len(sides), seeds, 2))
            rises = errors[..., 1] / errors[..., 0] - 1
            row(
                data_set,
                name,
                *(f"{rise.mean():+.1%} ± {rise.std():.1%}" for rise in rises),
            )
            ax.plot(
                sides,
                errors.mean(axis=1),
                "o-",
                label=[f"{name}, ZPC", f"{name}, periodic"],
            )
        ax.set(title=data_set, xlabel="K", ylabel="QE")
        ax.legend()


def rejection(load, seeds):
    """3.6: AUROC for telling the first class, which training lacks, from the others."""
    sides = [5, 7, 10, 15, 20, 30]
    row("Data", "Procedure, score", *(f"K = {side}" for side in sides))
    for axes, data_set in zip(panels(3, 3), DATA_SETS, strict=True):
        X, y, X_test, y_test = load(data_set)
        known, novel, areas = X[y != y.min()], y_test == y.min(), {}
        # The largest map takes as long as all the others, so it starts first.
        maps = [som for side in sides[::-1] for som in procedures(side).values()]
        maps = fit_all(maps, known)[::-1]
        for side, default, paper in zip(sides, maps[::2], maps[1::2], strict=True):
            scorers = {
                "paper, energy": paper.energy,
                "defaults, energy": default.energy,
                "defaults, density": default.score_samples,
            }
            for ax, (name, score) in zip(axes, scorers.items(), strict=True):
                oddness = -score(X_test)
                areas.setdefault(name, []).append(roc_auc_score(novel, oddness))
                lost, rejected, _ = roc_curve(novel, oddness)
                ax.plot(1 - lost, rejected, label=f"K = {side}")
                ax.set(
                    title=f"{data_set}: {name}",
                    xlabel="inliers kept",
                    ylabel="outliers rejected",
                )
        axes[0].legend()
        for name, values in areas.items():
            row(data_set, name, *values)


def control(load, seeds):
    """3.7: the step at which energy control brings the radius to 1, and the QE."""
    thresholds = [0.005, 0.0075, 0.01, 0.025]
    row("Data", "Procedure", *(f"θ = {threshold}" for threshold in thresholds))
    both = procedures(10, 40_000, phases=(1 / 8, 1 / 4, 3 / 4), plateau_window=1000)
    for ax, (data_set, name) in zip(
        panels(3, 2).flat, itertools.product(DATA_SETS, both), strict=True
    ):
        X, _, X_test, _ = load(data_set)
        controlled = both[name].set_params(schedule="energy", radius_end=1)
        maps = [clone(controlled).set_params(plateau_tol=value) for value in thresholds]
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            maps = fit_all(maps, X)
        cells = []
        for threshold, som in zip(thresholds, maps, strict=True):
            radii = som.history_["radius"]
            arrival = radii.argmin() if radii[-1] == 1 else "never"
            cells.append(f"{arrival} ({metrics.quantization_error(som, X_test):.2f})")
            ax.plot(radii, label=f"θ = {threshold}")
        ax.set(title=f"{data_set}, {name}", xlabel="step", ylabel="radius")
        ax.legend()
        row(data_set, name, *cells)


SECTIONS = {
    "3.3": adaptation,
    "3.4": organization,
    "dead": dead_units,
    "3.5": boundaries,
    "3.6": rejection,
    "3.7": control,
}


def main():
    parser = data.parser(__doc__)
    parser.add_argument("sections", nargs="+", choices=SECTIONS)
    parser.add_argument("--seeds", type=int, default=3, help="for section 3.5")
    args = parser.parse_args()
    for section in args.sections:
        print(f"\n{SECTIONS[section].__doc__}")
        SECTIONS[section](partial(images, args.data_dir), args.seeds)
        plt.savefig(f"paper_{section}.png")


if __name__ == "__main__":
    main()
