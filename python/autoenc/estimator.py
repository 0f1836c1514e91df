"""The scikit-learn estimator. All arithmetic is done in Rust."""

import json
import math
import warnings
from numbers import Integral
from os import PathLike
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from . import _frames, _inputs, _native

if TYPE_CHECKING:
    import torch


class _FitArguments(NamedTuple):
    """All that Rust needs for a fit, beside the rows."""

    # A text for each row, where the caller gives `y` and `groups`.
    labels: list[str] | None
    groups: list[str] | None
    # A recipe or a file, and a JSON mapping of the settings that override it.
    config: str | PathLike[str]
    overrides: str
    # The model to go on training, and the `config.yaml` that it was fitted with.
    start: _native.Model | None
    start_config: bytes | None
    # Whether this is one batch of `partial_fit`.
    online: bool


class Autoencoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Reduces rows to codes with an autoencoder, or with PCA if that is as good.

    `X` may be an array, a tensor or a DataFrame. A DataFrame may have gaps and categories, its id
    and label columns stay out of the features, and later ones are matched by column name. For
    word vectors, `X` is a list of sentences or a DataFrame of categories.

    A pickle holds the model, its settings and its errors, and no ids, labels or codes of the
    training rows. LLE and Isomap need the rows themselves, and `fit` warns that it keeps them.

    Parameters
    ----------
    n_components : codes a row; by default, the corner of the L-curve.
    method : "autoencoder", "pca", "lda", "lle" or "isomap"; by default, that of `config`.
    config : a recipe's name or a YAML file, as `--config`.
    settings : overrides, as `--set`: `{"train.epochs": 20}` or `{"train": {"epochs": 20}}`.
    random_state : the seed; by default, that of `config`, which is 0.
    n_jobs : threads; by default or at -1 all cores, at -2 all but one, and so on.
    warm_start : whether `fit` goes on training the fitted model, as `--from`. The model keeps its
        layers and its scaling, so a change to `model.*` or `data.scale` is then an error.
    device : "cuda" trains the network, and runs `transform`, on the first GPU.

    Attributes
    ----------
    verdict_ : the comparison with PCA, as the command prints it.
    metrics_, history_ : `metrics.json`, and the rows of `history.csv`.
    method_ : "pca" if the network was no better, else "autoencoder".
    offset_ : rows whose `score_samples` is below this are anomalous. It is -inf if no unseen rows
        were there to set it, as after a warm start.
    n_components_, n_features_in_, feature_names_in_ : as in scikit-learn, for the columns used.
    """

    # Under metadata routing, `groups` comes here without being asked for, as it does to GroupKFold.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}
    # The `config.yaml` of the last fit that had one.
    _config: bytes | None

    def __init__(
        self,
        n_components: int | None = None,
        *,
        method: str | None = None,
        config: str | PathLike[str] = "auto",
        settings: dict[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
        device: str = "cpu",
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.config = config
        self.settings = settings
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.warm_start = warm_start
        self.device = device

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Releases the GIL, and stops on Ctrl-C. Only LDA uses `y`, as the classes. Rows with one
        value of `groups`, such as a patient's, stay on one side of every split."""
        start = getattr(self, "_model", None) if self.warm_start else None
        return self._train(X, y, groups, _inputs.convert(X, min_rows=2), start, online=False)

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None) -> NDArray[np.float32]:
        """The fit has already found these codes."""
        self.fit(X, y, groups)
        # The codes of word vectors are those of the symbols, and not of the sentences.
        codes = None if self._symbols else self._run.codes()
        return self.transform(X) if codes is None else codes

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """One pass over `X`, for data that come in batches. The first batch fixes the scaling and
        the layers. No rows are held out, so there is no verdict and no anomaly threshold."""
        start = getattr(self, "_model", None)
        rows = self._rows(X) if start else _inputs.convert(X, min_rows=2)
        return self._train(X, y, None, rows, start, online=True)

    def judge(self, X: Any, *, test: Any) -> str:
        """The verdict on the network as it is, beside a PCA that is fitted on `X`. Both are
        measured on `test`, which the network must never have seen. It sets `verdict_`, `metrics_`,
        and an anomaly threshold from those rows. The weights stay as they are."""
        rows = self._rows(X)
        arguments = _FitArguments(
            labels=None,
            groups=None,
            config=self.config,
            overrides=self._overrides(X),
            start=self._model,
            start_config=self._config,
            online=False,
        )
        self._adopt(*_native.judge(rows, self._rows(test), arguments))
        return self.verdict_

    def _train(
        self,
        X: Any,
        y: Any,
        groups: Any,
        rows: _inputs.Input,
        start: _native.Model | None,
        online: bool,
    ) -> Self:
        arguments = _FitArguments(
            labels=None if y is None else _inputs.labels(y),
            groups=None if groups is None else _inputs.labels(groups),
            config=self.config,
            overrides=self._overrides(X),
            start=start,
            start_config=self._config if start else None,
            online=online,
        )
        model, run = _native.fit(rows, arguments)
        self._adopt(model, run)
        # A later batch of `partial_fit` has no record of its own.
        self._config = self._config or arguments.start_config
        self._given_names = [name for name in getattr(X, "columns", ()) if isinstance(name, str)]
        used = {column["name"] for column in self._schema["columns"]}
        if not start and (left_out := [it for it in self._schema["layout"] if it not in used]):
            advice = 'to use one, name it in settings={"data.keep": [...]}'
            warnings.warn(f"left out {left_out} as ids, labels or empty; {advice}", stacklevel=3)
        return self

    def _overrides(self, X: Any) -> str:
        """The settings that the parameters and the kind of `X` give, as JSON."""
        implied: dict[str, Any] = {
            "model.dim": self.n_components,
            "method": self.method,
            "seed": _seed(self.random_state),
            "threads": self._threads(),
            "train.device": "cuda" if self._is_on_gpu() else None,
        }
        if np.ma.isMaskedArray(X):
            implied["data.missing"] = "fill"
        if _frames.has_no_names(X):
            implied |= {"data.id": "none", "data.label": "none"}
        given = {key: value for key, value in implied.items() if value is not None}
        return json.dumps(given | (self.settings or {}), default=_plain, allow_nan=False)

    def _adopt(self, model: _native.Model, run: _native.Run | None = None) -> None:
        """Sets every fitted attribute, from a model and the record of its run."""
        description = json.loads(model.describe())
        self._model = model
        self._symbols: list[str] = (description["vocabulary"] or {}).get("symbols", [])
        self.method_: str = description["method"]
        self.n_components_: int = description["dim"]
        self._n_features_out = self.n_components_
        threshold = description["threshold"]
        self.offset_: float = -threshold["score"] if threshold else -math.inf
        no_schema = {"shape": [1], "columns": [], "layout": [], "named": False}
        self._adopt_schema(description["data"] or no_schema)
        self._adopt_run(run or _native.Run([]))

    def _adopt_schema(self, schema: dict[str, Any]) -> None:
        # A model of windows takes the steps of a series, or whole windows.
        self._schema: dict[str, Any] = schema.get("framing", {}).get("step", schema)
        self._widths = {math.prod(it["shape"]) for it in (schema, self._schema)}
        self.n_features_in_ = math.prod(self._schema["shape"])
        self.__dict__.pop("feature_names_in_", None)
        columns = self._schema["columns"]
        names: list[str] = [column["name"] for column in columns] if self._schema["named"] else []
        if names:
            self.feature_names_in_ = np.array(names, dtype=object)
        self._has_categories = any("levels" in column for column in columns)
        self._plain_names = [] if "framing" in schema else names

    def _adopt_run(self, run: _native.Run) -> None:
        self._run = run
        self._config = run.config()
        self.metrics_: dict[str, Any] = json.loads(run.metrics())
        # The command's digest of its data is no metric, and must not reach a pickle.
        self.metrics_.pop("given", None)
        self.verdict_: str = run.summary()
        self.history_ = [dict(epoch) for epoch in run.history()]

    def _is_on_gpu(self) -> bool:
        if self.device not in ("cpu", "cuda"):
            raise ValueError(f'device is {self.device!r}; it must be "cpu" or "cuda"')
        return self.device == "cuda"

    def _threads(self) -> int | None:
        if self.n_jobs is None or self.n_jobs == -1:
            return None
        if self.n_jobs == 0:
            raise ValueError("n_jobs is 0; give a number of threads, or -1 for all cores")
        return int(self.n_jobs if self.n_jobs > 0 else max(cpu_count() + 1 + self.n_jobs, 1))

    def _rows(self, X: Any) -> _inputs.Input:
        if not hasattr(self, "_model"):
            check_is_fitted(self)
        if _frames.is_frame(X):
            names = self._plain_names
            matrix = None if self._has_categories else _frames.as_matrix(X, names)
            return _frames.convert(X, names) if matrix is None else _inputs.convert(matrix)
        if self._has_categories:
            return _frames.from_array(X)
        rows = _inputs.convert(X)
        if isinstance(rows, np.ndarray) and rows[0].size not in self._widths:
            raise ValueError(
                f"X has {rows[0].size} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        return rows

    def transform(self, X: Any) -> NDArray[np.float32]:
        """Rows to codes."""
        rows = self._rows(X)
        return self._model.encode(rows, self._threads(), self._is_on_gpu())

    def inverse_transform(self, X: Any) -> NDArray[Any]:
        """Codes to rows in the data's units. With categories, the array holds objects. Word
        vectors give the nearest words."""
        check_is_fitted(self)
        codes = _inputs.convert(np.asarray(X) if _frames.is_frame(X) else X)
        rows = self._model.decode(codes, self._threads())
        if self._symbols:
            return np.array(self._symbols, dtype=object).take(rows[:, 0].astype(int))
        return self._with_categories(rows)

    def reconstruct(self, X: Any) -> NDArray[Any]:
        """Rows through their codes, which denoises them and fills gaps. A series stays a series."""
        rows = self._rows(X)
        return self._with_categories(self._model.reconstruct(rows, self._threads()))

    def sample(
        self, n_samples: int = 1, random_state: int | np.random.RandomState | None = None
    ) -> NDArray[Any]:
        """New rows from a variational, adversarial or contractive model. No seed means 0."""
        check_is_fitted(self)
        seed = _seed(random_state) or 0
        return self._with_categories(self._model.sample(max(n_samples, 0), seed, self._threads()))

    def _with_categories(self, rows: NDArray[Any]) -> NDArray[Any]:
        if not self._has_categories:
            return rows
        for at, column in enumerate(self._schema["columns"]):
            if "levels" in column:
                rows = rows.astype(object, copy=False)
                rows[:, at] = np.array(column["levels"], dtype=object)[rows[:, at].astype(int)]
        return rows

    def score_samples(self, X: Any) -> NDArray[np.float32]:
        """The negative of each row's anomaly score: lower is more anomalous."""
        rows = self._rows(X)
        return -self._model.score(rows, self._threads())

    def score(self, X: Any, y: Any = None) -> float:
        """The negative of the mean reconstruction error, which a grid search maximises."""
        rows = self._rows(X)
        return -self._model.error(rows, self._threads())

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """The names of the codes. `input_features` may have columns that the fit left out."""
        check_is_fitted(self)
        if input_features is not None and self._takes_columns(list(input_features)):
            # scikit-learn would compare them with `feature_names_in_`, which are the columns used.
            input_features = None
        names: NDArray[np.object_] = super().get_feature_names_out(input_features)
        return names

    def _takes_columns(self, names: list[str]) -> bool:
        if self._symbols or names == getattr(self, "_given_names", None):
            return True
        if hasattr(self, "feature_names_in_"):
            return set(self.feature_names_in_) <= set(names)
        return len(names) == len(self._schema["layout"])

    def to_torch(self) -> "torch.nn.Module":
        """A copy of the model as `model.py` defines it, with `encode`, `decode` and `forward`."""
        from safetensors.torch import load as load_tensors

        check_is_fitted(self)
        source, weights = self._model.torch_parts()
        module = ModuleType("autoenc_model")
        # The source is made here from the layers' sizes, and never read from a file.
        exec(source, vars(module))
        network: torch.nn.Module = module.from_state_dict(load_tensors(weights))
        return network

    def state_dict(self) -> "dict[str, torch.Tensor]":
        """The weights, for `load_state_dict` of the module that the model was imported from. For
        any other model they are those of `to_torch()`."""
        from safetensors.torch import load as load_tensors

        check_is_fitted(self)
        keys, weights = self._model.state_dict()
        tensors = load_tensors(weights)
        return {key: tensors[key] for key in keys}

    def save(
        self, folder: str | PathLike[str], *, force: bool = False, shareable: bool = False
    ) -> None:
        """Writes a model folder, which must be new or empty unless `force` is set.

        The folder has the codes, ids and labels of the training rows, unless `shareable` is set or
        the estimator came from a pickle.
        """
        check_is_fitted(self)
        if shareable and self.method_ in ("lle", "isomap"):
            raise ValueError(f"{self.method_} holds its training rows, so it has no shareable form")
        run = _native.Run(self._run.shareable_files()) if shareable else self._run
        self._model.save(folder, force, run)

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out what the run recorded of single rows, which only `save` needs."""
        state = dict(super().__getstate__())
        if "_run" in state:
            state["_records"] = dict(state.pop("_run").shareable_files())
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The pickles of earlier releases have no device.
        state = {"device": "cpu"} | state
        if "_records" in state:
            records = state.pop("_records")
            state["_run"] = _native.Run(list(records.items()))
            # An earlier release did not keep `_config`, nor after `partial_fit` any record.
            settings = json.dumps(state["settings"] or {}, default=_plain).encode()
            state.setdefault("_config", records.get("config.yaml", settings))
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _seed(random_state: int | np.random.RandomState | None) -> int | None:
    """A generator gives a new seed at each call, as it does in scikit-learn."""
    if random_state is None:
        return None
    if not isinstance(random_state, Integral):
        return int(check_random_state(random_state).randint(2**31))
    if random_state < 0:
        raise ValueError(f"random_state is {random_state}; a seed must be 0 or more")
    return int(random_state)


def _plain(value: Any) -> Any:
    """NumPy's values and paths, for JSON."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def load(folder: str | PathLike[str]) -> Autoencoder:
    """Opens a model folder, whether Python or the command wrote it."""
    estimator = Autoencoder()
    model, run = _native.Model.load(folder)
    estimator._adopt(model, run)
    estimator.n_components = estimator.n_components_
    if stored := run.settings():
        settings = json.loads(stored)
        del settings["model"]["dim"], settings["threads"], settings["from"]
        method = settings.pop("method")
        seed = settings.pop("seed")
        estimator.set_params(method=method, random_state=seed, config="plain", settings=settings)
    return estimator
