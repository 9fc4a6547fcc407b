"""Bring the stored state of earlier formats up to today's.

A stored model keeps its answers, so the formulas and constants here are those of the
release that wrote it. They never change, and share no code with today's.
"""

from typing import Any

import numpy as np
from scipy.special import gammaln
from sklearn.utils.extmath import randomized_svd

State = dict[str, Any]


def upgrade_restmap(state: State, version: int) -> State:
    if version < 2:
        state |= {"backend": "auto", "device": "cpu"}
    if version < 3 and "_cells" in state:
        stats, geometry = state.pop("_cells"), state.pop("_geometry")
        prototypes = state["prototypes_"]
        rows, cols = state["grid_shape_"]
        mean, mean_square = state["_moments"]
        state |= {
            "_grid": {
                "rows": rows,
                "cols": cols,
                "hexagonal": geometry["topology"] == "hexagonal",
                "periodic": geometry["boundary"] == "periodic",
            },
            "_metric": geometry["metric"],
            "_final_radius": float(state["history_"]["radius"][-1]),
            "_mixture": _mixture_of_format_2(
                stats, prototypes, state.pop("_prior_variance")
            ),
            "_unit_stats": _unit_stats_of_format_2(stats, state["_bounds"]),
            "_n_recent_extremes": 0.0,
            "_moments": {"mean": mean, "mean_square": mean_square},
            "_n_rows_seen": state.pop("_rows_seen"),
        }
    if version < 5 and "_mixture" in state:
        backlog = {"batches": [], "labels": np.zeros(0, np.intp), "weights": np.zeros(0)}
        state |= {"_packed": None, "_backlog": backlog}
    if version < 6 and "_mixture" in state:
        stats, mixture = state["_unit_stats"], dict(state["_mixture"])
        if packed := state.pop("_packed"):
            stats, mixture = _unpacked(packed, stats, mixture)
        state["_unit_stats"], state["_mixture"] = _density_of_format_5(stats, mixture)
    return state


def upgrade_socom(state: State, version: int) -> State:
    if version < 3 and "_form" in state:
        state["_form"] = state["_form"] | {"levels": 4080, "limit": 100.0}
    if version < 4:
        state["warm_start"] = False
    if version < 4 and "_form" in state:
        state["_form"] |= {"white": None, "any_size": False, "decoded_side": 224}
        state["_design"] = state["_design"] | {
            "enlarging": "bilinear",
            "residual_head": False,
        }
        state |= dict.fromkeys(["_level_groups", "_space", "_gallery"])
    return state


def upgrade_encoder(state: State, version: int) -> State:
    for coding in state["_code"]["codings"] if version < 8 and "_code" in state else []:
        # A date's form covers its day alone.
        if (column_type := coding["column_type"])["kind"] == "date" and column_type["form"]:
            day = column_type["form"].split(" %H")[0].split(" %I")[0]
            column_type["form"] = "%Y-%m-%d" if day == "iso" else day
    return state


def upgrade_wrapper(state: State, version: int) -> State:
    return state | {"grid_shape": "auto"} if version < 3 else state


def upgrade_regressor(state: State, version: int) -> State:
    if version < 8 and "_trend" in state:
        state |= {"_tails": [], "_limits": None}
    return upgrade_wrapper(state, version)


def upgrade_clusterer(state: State, version: int) -> State:
    if version < 8 and "unit_labels_" in state:
        state["_reach"] = None
    return upgrade_wrapper(state, version)


def upgrade_classifier(state: State, version: int) -> State:
    if version < 3 and "unit_proba_" in state:
        state["_votes"] = {"shares": state["unit_proba_"]}
    return upgrade_wrapper(state, version)


def upgrade_detector(state: State, version: int) -> State:
    if version < 3:
        state = upgrade_wrapper(state, version) | {"patience": None}
    if version < 3 and "_held_out" in state:
        state["_stream"] = {"regimes": [_regime_of_format_2(state)]}
    if version < 6:
        regimes = state["_stream"]["regimes"] if "_stream" in state else []
        state["drift"] = any(regime["scorer"].get("wander") for regime in regimes)
        for regime in regimes:
            regime["relevels"] = True
    if version < 7:
        state["window"] = None
    if version < 7 and "_stream" in state:
        for regime in state["_stream"]["regimes"]:
            regime.pop("unit_alarms", None)
        # A running episode goes on.
        running = np.sum(state["_stream"].pop("alarms", 0)) > 12
        state["_stream"]["cusum"] = 20.0 * bool(running)
    return state


def _unpacked(packed: State, stats: State, mixture: State) -> tuple[State, State]:
    """Large maps of wide rows held small integers, to be made orthonormal."""
    means, scales = mixture["means"], mixture["scales"]
    directions = np.empty(packed["codes"].shape, means.dtype)
    for unit, codes in enumerate(packed["codes"]):
        rows = codes.astype(np.float64)
        gram = rows @ rows.T + np.diag(~rows.any(axis=1))
        directions[unit] = np.linalg.inv(np.linalg.cholesky(gram)) @ rows
    factors = (packed["loadings"] * packed["loading_steps"]) @ directions
    factors *= scales.astype(factors.dtype)
    variances = (packed["spreads"] * packed["spread_steps"]) ** 4 * scales**2
    stats = stats | {"means": means, "variances": variances, "factors": factors}
    return stats, mixture | {"directions": directions}


def _density_of_format_5(stats: State, mixture: State) -> tuple[State, State]:
    """The units keep their directions among all columns, and the pool watches nothing.

    The statistics, from which a stream builds the next density, get leading axes.
    """
    factors, counts, scales = stats["factors"], stats["counts"], mixture["scales"]
    (n_units, _, n_features), dtype = factors.shape, factors.dtype
    shares = counts / counts.sum()
    weighted = factors * (shares[:, None, None] ** 0.5 / scales).astype(dtype)
    n_axes = max(min(128, 2**23 // n_features), 1)
    _, roots, directions = randomized_svd(
        weighted.reshape(-1, n_features), min(n_axes, n_features), n_iter=2, random_state=0
    )
    columns, variances = shares @ stats["variances"], roots.astype(np.float64) ** 2
    ridge = 1e-3 * np.mean(columns / scales**2) + 1e-12
    pool = {
        "n_rows": float(counts.sum()),
        "column_variances": columns,
        "moving": np.ones(n_features),
        "scales": scales,
        "floors": np.full(n_features, ridge),
        "directions": np.ascontiguousarray(directions),
        "sample_variances": variances,
        "variances": variances,
        "noise": float(np.median(mixture["noise"])),
        "hidden": np.zeros((0, 0)),
        "known_share": 1.0,
        "sizes": np.ones(n_units),
        "noise_sizes": np.ones(n_units),
        "log_sums": np.zeros(3),
        "judges": False,
    }
    axes, deviations = np.zeros((0, n_features), dtype), np.zeros(0)
    if n_features > 128:
        axes, deviations = np.zeros((n_axes, n_features), dtype), np.zeros(n_axes)
        _, deviations[: len(roots)], axes[: len(roots)] = np.linalg.svd(
            roots[:, None] * directions * scales, full_matrices=False
        )
        factors = factors[:, :n_axes] @ axes.T
    stats = {name: stats[name] for name in ("counts", "weights", "steps")} | {
        "means": np.where(counts[:, None] > 0, stats["means"], mixture["means"]),
        "traces": stats["variances"].sum(axis=1),
        "factors": factors,
        "leading": {"axes": axes, "deviations": deviations},
    }
    kept = {k: v for k, v in mixture.items() if k not in ("version", "least_extent")}
    return stats, kept | {"axes": np.zeros((0, n_features), dtype), "pool": pool}


def _regime_of_format_2(state: State) -> State:
    (scores, squared), criterion = state.pop("_held_out").T, state.pop("_criterion")
    ceiling = None
    if criterion == "density":
        softening = float(0.1 * (np.median(squared) or squared.mean()) or 1.0)
        logs = np.log(squared + softening)
        near, center, far = np.quantile(logs, [0.1, 0.5, 0.9]).tolist()
        low, level, high = np.quantile(scores, [0.1, 0.5, 0.9]).tolist()
        start = center + 0.6 * max(far - near, 0.25)
        slope = max(high - low, 1.0) / max(far - near, 0.25)
        ceiling = {"softening": softening, "start": start, "level": level, "slope": slope}
        ceiling |= {"center": None, "penalty": 0.0}
        scores = np.minimum(scores, level - slope * (logs - start))
    scores, dirty = np.sort(scores), not isinstance(state["contamination"], str)
    rate = float(state["contamination" if dirty else "false_alarm_rate"])
    shares = np.arange(1, len(scores) + 1) / (len(scores) + 1)
    # The threshold stays, and p-values must agree with it.
    scores += state["offset_"] - np.interp(rate, shares, scores)
    return {
        "estimator": state["estimator_"],
        "scorer": {"criterion": criterion, "levels": np.zeros(1), "guard": ceiling},
        "reference": {
            "scores": scores,
            "shares": shares,
            "tail_scale": float(np.median(scores) - scores[len(scores) // 5]) or 1e-9,
        },
        "rate": rate,
        "offset": state["offset_"],
        "n_rows": state.pop("_rows_seen"),
    }


def _mixture_of_format_2(stats: State, prototypes: Any, prior: float) -> State:
    n_units, n_features = prototypes.shape
    in_rows = max(stats["counts"].sum() / stats["weights"].sum(), 1.0)
    rows, spectrum = in_rows * stats["weights"], stats["spectrum"]
    trust = (rows / (rows + 1)).astype(prototypes.dtype)
    leftover = np.maximum(stats["scatter"] - spectrum.sum(axis=1), 0) / n_features
    variances = in_rows * spectrum / (rows + 10)[:, None]
    noise = (10 * prior + in_rows * leftover) / (rows + 10)
    noise += 100 * np.finfo(stats["directions"].dtype).eps * variances.max(axis=1)
    degrees = 3 + (n_features / 25) ** 3
    log_determinants = n_features * np.log(noise) + np.log1p(variances.T / noise).sum(0)
    log_peaks = (
        np.log((rows + 1) / (rows + 1).sum())
        + gammaln((degrees + n_features) / 2)
        - gammaln(degrees / 2)
        - (n_features * np.log(degrees * np.pi) + log_determinants) / 2
    )
    n_summed = min(n_units, n_units if n_features <= 3 else 8 if n_features <= 64 else 3)
    return {
        "means": prototypes + trust[:, None] * (stats["means"] - prototypes),
        "directions": stats["directions"],
        "variances": variances,
        "noise": noise,
        "log_peaks": log_peaks,
        "degrees": degrees,
        "scales": np.ones(n_features),
        "weights": (rows + 1) / (rows + 1).sum(),
        "n_summed": n_summed,
        "n_summed_incomplete": min(n_summed * (3 if n_features <= 16 else 1), n_units),
        "gate_width": 1.0,
        "gate_degrees": degrees,
        "gate_limits": np.full((2, n_features), [[-np.inf], [np.inf]]),
    }


def _unit_stats_of_format_2(stats: State, bounds: Any) -> State:
    weights, directions = stats["weights"], stats["directions"]
    shares = np.divide(1, weights, out=np.zeros(len(weights)), where=weights > 0)
    along = np.sqrt(shares[:, None] * stats["spectrum"]).astype(directions.dtype)
    factors, ranges = along[:, :, None] * directions, bounds[1] - bounds[0]
    leftover = np.maximum(stats["scatter"] - stats["spectrum"].sum(axis=1), 0) * shares
    spread = leftover[:, None] * (ranges > 0) / max(np.count_nonzero(ranges), 1)
    return {
        "counts": stats["counts"],
        "weights": weights,
        "means": stats["means"],
        "variances": np.einsum("urk,urk->uk", factors, factors) + spread,
        "factors": factors,
        "ranges": np.maximum(ranges, 1e-30).astype(directions.dtype),
        "steps": np.where(ranges > 0, 0.0, np.inf),  # continuous, unless constant
    }
