"""Kinds of data for the calibration table, each as rows to fit on and rows that are truly new."""

import io
import os
import tarfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from autoenc import reference
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.io import wavfile
from scipy.signal import lfilter, spectrogram
from sklearn import datasets

Array: TypeAlias = NDArray[Any]

CACHE = Path(os.environ.get("AUTOENC_DATA", ""))
DIGITS = Path(__file__).parent.parent / "assets/mnist/t10k-images-idx3-ubyte.gz"
FRESH = 5000


@dataclass
class Case:
    train: pd.DataFrame
    fresh: pd.DataFrame
    dim: int
    settings: dict[str, Any] = field(default_factory=dict)


Kind: TypeAlias = Callable[[Generator], Case]


def table(rows: Array, **columns: Any) -> pd.DataFrame:
    return pd.DataFrame(rows).add_prefix("x").assign(**columns)


def surface(rng: Generator, bend: float, columns: int = 10) -> Callable[[Array], Array]:
    """Maps two factors to noisy columns. At a `bend` near 0 the surface is flat."""
    mixing = rng.normal(size=(2, columns))
    phase = rng.uniform(0, np.pi, columns)

    def rows(factors: Array) -> Array:
        linear = factors @ mixing
        curved = linear + bend * np.sin(linear + phase)
        return np.asarray(curved + 0.2 * rng.normal(size=linear.shape))

    return rows


def autoregressive(rng: Generator, steps: int, columns: int, memory: float) -> Array:
    """Of variance 1."""
    noise = rng.normal(size=(steps + 1000, columns)) * np.sqrt(1 - memory**2)
    return np.asarray(lfilter([1], [1, -memory], noise, axis=0)[1000:])


def in_time(rows: Array, steps: int, dim: int, **settings: Any) -> Case:
    return Case(table(rows[:steps]), table(rows[steps:]), dim, settings)


def noise(rng: Generator) -> Case:
    return in_time(rng.normal(size=(600 + FRESH, 20)), 600, 3)


def curved(rng: Generator) -> Case:
    return in_time(surface(rng, 1.0)(rng.normal(size=(600 + FRESH, 2))), 600, 2)


def copied_noise(rng: Generator) -> Case:
    rows = rng.permutation(np.repeat(rng.normal(size=(100, 20)), 4, 0))
    return Case(table(rows), table(rng.normal(size=(FRESH, 20))), 3)


def copied_curves(rng: Generator) -> Case:
    rows = surface(rng, 1.0)(rng.normal(size=(250 + FRESH, 2)))
    return Case(table(rng.permutation(np.repeat(rows[:250], 3, 0))), table(rows[250:]), 2)


def repeated_noise(rng: Generator) -> Case:
    rows = np.vstack([np.repeat(rng.normal(size=(60, 20)), 8, 0), rng.normal(size=(FRESH, 20))])
    return in_time(rows + 0.2 * rng.normal(size=rows.shape), 480, 3)


def subjects(rng: Generator, bend: float) -> Case:
    """Four visits of each of 200 subjects, in no order, with an id."""
    rows = surface(rng, bend)(rng.normal(size=(200 + FRESH, 2)))
    subject = rng.permutation(np.arange(800) // 4)
    visits = np.vstack([rows[subject], rows[200:]])
    visits += 0.15 * rng.normal(size=visits.shape)
    return Case(table(visits[:800], subject_id=subject + 1000), table(visits[800:]), 2)


def sensor_log(rng: Generator) -> Case:
    return in_time(autoregressive(rng, 30_000, 12, 0.98), 1500, 3)


def curved_log(rng: Generator) -> Case:
    return in_time(surface(rng, 1.0)(autoregressive(rng, 12_000, 2, 0.8)), 2000, 2)


def windows(rng: Generator) -> Case:
    return in_time(autoregressive(rng, 20_000, 3, 0.95), 2000, 4, **{"data.window": 24})


def drifting_log(rng: Generator) -> Case:
    factors = autoregressive(rng, 3000, 2, 0.8) + np.linspace(0, 8, 3000)[:, None]
    return in_time(surface(rng, 1.0)(factors), 1500, 2)


def dirty_curves(rng: Generator) -> Case:
    case = curved(rng)
    case.train = case.train.mask(rng.random(case.train.shape) < 0.02, -999)
    case.train.iloc[7, 3] = 1e6
    return case


def counts(rng: Generator) -> Case:
    rates = np.exp(0.5 * rng.normal(size=(800 + FRESH, 2)) @ rng.normal(size=(2, 5)))
    return in_time(rng.poisson(rates.clip(max=8)).astype(float), 800, 2)


def halves(rows: pd.DataFrame, is_fitted: Array, dim: int, **settings: Any) -> Case:
    """The rows keep their order."""
    return Case(rows[is_fitted], rows[~is_fitted], dim, settings)


def sorted_digits(rng: Generator) -> Case:
    rows, labels = datasets.load_digits(return_X_y=True)
    return halves(table(rows[np.argsort(labels)]), rng.random(len(rows)) < 0.4, 5)


def real_table(name: str, columns: str) -> pd.DataFrame:
    return pd.read_csv(CACHE / "tables" / name).filter(regex=columns)


def visits(rng: Generator) -> Case:
    rows = real_table("pbcseq.csv", "^(id|age|bili|chol|albumin|alk.phos|ast|platelet|protime)$")
    patients = rng.permutation(rows["id"].unique())[:160]
    return halves(rows, rows["id"].isin(patients).to_numpy(), 3)


def blood_tests(rng: Generator) -> Case:
    rows = real_table("flchain.csv", "^(age|kappa|lambda|flc.grp|creatinine|futime)$")
    return halves(rows, rng.random(len(rows)) < 0.2, 3)


def houses(rng: Generator) -> Case:
    rows = real_table("ames.csv", "_Area$|_SF$|^Year|Sale_Price|Longitude|Latitude")
    return halves(rows, rng.random(len(rows)) < 0.35, 4)


@cache
def spoken_digits() -> pd.DataFrame:
    """Each recording as the log energy in eight bands and three thirds, with its speaker."""
    rows, speakers = [], []
    with tarfile.open(CACHE / "fsdd/recordings.tar.gz") as archive:
        for member in archive:
            file = archive.extractfile(member)
            if file is None or not member.name.endswith(".wav"):
                continue
            sound = wavfile.read(io.BytesIO(file.read()))[1].astype(float)
            power = spectrogram(sound, nperseg=128)[2][1:].reshape(8, 8, -1).mean(1)
            thirds = [third.mean(1) for third in np.array_split(power, 3, axis=1)]
            rows.append(np.log(np.concatenate(thirds) + 1))
            speakers.append(Path(member.name).name.split("_")[1])
    return table(np.array(rows), speaker=speakers)


def new_speakers(rng: Generator) -> Case:
    rows = spoken_digits()
    is_known = rows["speaker"] != rng.choice(np.sort(rows["speaker"].unique()))
    train = rows[is_known].sample(1000, random_state=rng)
    return Case(train, rows[~is_known], 4, {"data.group": "speaker"})


def same_speakers(rng: Generator) -> Case:
    rows = spoken_digits().sample(frac=1, random_state=rng)
    return Case(rows[:1000], rows[1000:], 4, {"data.drop": ["speaker"]})


def pump(rng: Generator) -> Case:
    rows = pd.read_csv(CACHE / "skab/anomaly-free/anomaly-free.csv", sep=";")
    start = rng.integers(4000)
    return Case(rows[start : start + 1500], rows[start + 1500 :], 3)


def bursts(rng: Generator) -> Case:
    """Each event is logged a very uneven number of times, and nothing names the events."""
    events = surface(rng, 0.0, 16)(rng.normal(size=(150 + FRESH, 2)))
    logged = np.repeat(events[:150], rng.geometric(0.2, 150), 0)
    rows = np.vstack([logged, events[150:]])
    return in_time(rows + 0.02 * rng.normal(size=rows.shape), len(logged), 4)


def seasons(rng: Generator) -> Case:
    """Sensors that follow a daily cycle of 48 steps, with its harmonics, and the weather."""
    steps = np.arange(10_000)[:, None]
    cycle = np.sin(2 * np.pi * steps * rng.integers(1, 4, 9) / 48 + rng.uniform(0, 6, 9))
    return in_time(cycle + 0.4 * autoregressive(rng, 10_000, 9, 0.9), 1800, 2)


def machines(rng: Generator) -> Case:
    """Short logs of 40 machines, which report in turn. New rows are of other machines."""

    def logs(count: int, steps: int) -> pd.DataFrame:
        levels = np.tile(rng.normal(size=(count, 8)), (steps, 1))
        wander = autoregressive(rng, steps, count * 8, 0.9).reshape(-1, 8)
        return table(levels + 0.6 * wander, machine_id=np.tile(np.arange(count) + 500, steps))

    return Case(logs(40, 30), logs(FRESH // 2, 2), 3)


def augmented_digits(rng: Generator) -> Case:
    """Noisy versions of each image were added, and the rows shuffled, before the fit saw them."""
    images = rng.permutation(datasets.load_digits().data)
    rows = np.vstack([rng.permutation(np.repeat(images[:200], 5, 0)), images[200:]])
    return in_time(rows + rng.normal(size=rows.shape), 1000, 8)


def oversampled(rng: Generator) -> Case:
    """Half of the tumours, drawn with replacement to twice their number."""
    rows = rng.permutation(datasets.load_breast_cancer().data)
    return Case(table(rng.choice(rows[:285], 570)), table(rows[285:]), 4)


def few_images(rng: Generator) -> Case:
    """Fewer rows than columns."""
    images = reference.read_rows(str(DIGITS)).numpy()
    return in_time(rng.permutation(images)[:3000], 300, 10)


def many_subjects(rng: Generator) -> Case:
    """So many rows that one holdout judges them."""
    rows = surface(rng, 0.6)(rng.normal(size=(1000 + FRESH, 2)))
    visits = np.vstack([np.repeat(rows[:1000], 3, 0), rows[1000:]])
    visits += 0.2 * rng.normal(size=visits.shape)
    return Case(table(visits[:3000], patient=np.arange(3000) // 3 + 100), table(visits[3000:]), 2)


# No rule or constant was chosen on the kinds with a star.
KINDS: dict[str, Kind] = {
    "Gaussian noise": noise,
    "A curved surface": curved,
    "Noise, each row four times": copied_noise,
    "A curved surface, each row three times": copied_curves,
    "Noise, 60 subjects with no id": repeated_noise,
    "A curved surface, 200 subjects": lambda rng: subjects(rng, 1.0),
    "A slightly curved surface, 200 subjects": lambda rng: subjects(rng, 0.4),
    "A sensor log of noise": sensor_log,
    "A sensor log on a curved surface": curved_log,
    "Windows of 24 steps": windows,
    "A log with a trend": drifting_log,
    "A curved surface, with -999 and a wild cell": dirty_curves,
    "Five columns of small counts": counts,
    "8x8 digits, sorted by class": sorted_digits,
    "pbcseq, new patients": visits,
    "flchain, sorted by age": blood_tests,
    "ames, sorted by place": houses,
    "Spoken digits, a new speaker": new_speakers,
    "Spoken digits, the same speakers": same_speakers,
    "SKAB, later rows": pump,
    "Events logged in uneven bursts*": bursts,
    "A daily cycle*": seasons,
    "40 machines that report in turn*": machines,
    "8x8 digits, five noisy versions of each": augmented_digits,
    "Breast cancer, oversampled*": oversampled,
    "300 MNIST digits*": few_images,
    "A curved surface, 1,000 patients*": many_subjects,
}
# No false-alarm rate can hold for these.
DRIFTING = {"A log with a trend", "SKAB, later rows"}
