"""What `fit` claims, beside what then happens on rows that are truly new.

    python benches/calibration.py [--seeds N] [WORD ...]

Prints the calibration table of docs/results.md, for the kinds whose names have one of the words.
"""

import argparse
import sys
import warnings
from typing import Any

import numpy as np
import pandas as pd
from autoenc import Autoencoder
from kinds import DRIFTING, KINDS, Array, Case
from markdown_table import show
from numpy.lib.stride_tricks import sliding_window_view

# A planted anomaly has a tenth of its columns, or one, moved by so many standard deviations.
PLANTED = 8


def fit(case: Case, seed: int, **settings: Any) -> Autoencoder:
    return Autoencoder(case.dim, random_state=seed, settings=case.settings | settings).fit(
        case.train
    )


def buffers(model: Autoencoder) -> dict[str, Array]:
    return {name: values.numpy() for name, values in model.to_torch().named_buffers()}


def errors(case: Case, models: list[Autoencoder], bounds: list[Array] | None = None) -> list[float]:
    """Each model's error on the new rows, all in the units of the first, and within `bounds`."""
    rows = case.fresh[models[0].feature_names_in_].to_numpy(dtype=float)
    window = case.settings.get("data.window", 1)
    wanted = (
        sliding_window_view(rows, window, axis=0)
        .transpose(0, 2, 1)
        .reshape(-1, window * rows.shape[1])
    )
    scale = buffers(models[0])["scale"]

    def error(model: Autoencoder) -> float:
        rebuilt = model.inverse_transform(model.transform(case.fresh))[window - 1 :]
        rebuilt = rebuilt.reshape(wanted.shape)
        rebuilt = rebuilt if bounds is None else rebuilt.clip(*bounds)
        return float(np.nansum(((rebuilt - wanted) / scale) ** 2) / len(wanted))

    return [error(model) for model in models]


def run(case: Case, seed: int) -> dict[str, Any]:
    model = fit(case, seed)
    pca = fit(case, seed, method="pca")
    is_kept = model.method_ == "autoencoder"
    # With no fallback and no folds, a fit gives the very network that the verdict was about.
    unjudged = {"verdict.fallback": False, "verdict.folds": 0, "verdict.holdout": 0}
    network = model if is_kept else fit(case, seed, **unjudged)
    rival, own, kept = errors(case, [pca, network, model])
    over_pca = kept / rival
    verdict = model.metrics_["verdict"]
    claimed_rival = min(verdict["pca"], verdict["clamped_pca"] or np.inf)
    if claimed_rival < verdict["pca"]:
        found = buffers(network)
        bounds = [found[end] * found["scale"] + found["shift"] for end in ("low", "high")]
        rival = errors(case, [pca], bounds)[0]

    planted = case.fresh.copy()
    spreads = planted[model.feature_names_in_].std()
    varying = spreads.index[spreads > 0]
    moved = np.random.default_rng(seed).choice(varying, max(1, len(varying) // 10), replace=False)
    planted[moved] += PLANTED * spreads[moved]
    groups = model.metrics_["groups"]
    return {
        "groups": groups["count"],
        "kept": is_kept,
        # A verdict on too few stretches, or on a series that drifts, claims nothing.
        "claimed": np.nan if groups["too_few"] else verdict["gain"] / claimed_rival,
        "margin": verdict["margin"] / claimed_rival,
        "gain": 1 - own / rival,
        "over_pca": over_pca,
        "stated": model.metrics_["threshold"]["false_alarm"] or np.nan,
        "alarms": np.mean(model.score_samples(case.fresh) < model.offset_),
        "found": np.mean(model.score_samples(planted.dropna(subset=moved)) < model.offset_),
    }


def percent(share: float, digits: int = 1) -> str:
    return "none" if np.isnan(share) else f"{share:.{digits}%}"


def line(name: str, runs: pd.DataFrame) -> list[str]:
    claims = runs.dropna(subset="claimed")
    return [
        f"{name} (drifts)" if name in DRIFTING else name,
        f"{runs['groups'].median():.0f}",
        str(runs["kept"].sum()),
        f"{claims['claimed'].mean():.1%} ± {claims['margin'].mean():.1%}"
        if len(claims)
        else "none",
        percent(runs["gain"].mean()),
        f"{claims['inside'].sum()} of {len(claims)}",
        f"{runs['over_pca'].mean():.3f}",
        percent(runs["stated"].mean()),
        percent(runs["alarms"].mean()),
        percent(runs["found"].mean(), 0),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--runs", help="a CSV file for every run's figures")
    parser.add_argument("words", nargs="*", default=[""])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    results = []
    for name, kind in KINDS.items():
        if not any(word in name for word in arguments.words):
            continue
        try:
            cases = [kind(np.random.default_rng(seed)) for seed in range(arguments.seeds)]
        except FileNotFoundError as why:
            print(f"Skipped {name}: there is no {why.filename}", file=sys.stderr)
            continue
        results += [{"kind": name, "seed": seed} | run(it, seed) for seed, it in enumerate(cases)]
    runs = pd.DataFrame(results)
    runs["inside"] = (runs["gain"] - runs["claimed"]).abs() <= runs["margin"]
    if arguments.runs:
        runs.to_csv(arguments.runs, index=False)
    header = ["Data", "Groups", "Network kept", "Claimed gain", "True gain", "Inside the interval"]
    header += ["Error / PCA's", "Stated alarms", "True alarms", "Anomalies found"]
    show(header, [line(name, own) for name, own in runs.groupby("kind", sort=False)])
    wins = runs[runs["kept"]]
    worthwhile = runs[(runs["gain"] >= 0.1) & (runs["groups"] >= 200)]
    for subject, hits in [
        ('Of the runs that say "beats PCA", the true gain is above zero', wins["gain"] > 0),
        ("Of those that state an interval, it is inside", runs.dropna(subset="claimed")["inside"]),
        ("Of those with a gain of 10% and 200 groups, the network is kept", worthwhile["kept"]),
    ]:
        print(f"{subject} in {hits.sum()} of {len(hits)}.")


if __name__ == "__main__":
    main()
