"""scikit-learn estimators. A fitted one holds its model file, so it pickles and moves between processes."""

import dataclasses
import os
import warnings
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from phenosift.client.inputs import convert_to_numbers, find_non_gene_columns
from phenosift.client.lab import Lab, connect
from phenosift.client.model import Model
from phenosift.core.dataset import Dataset
from phenosift.core.errors import InvalidInput, format_list
from phenosift.core.labels import is_spreadsheet_date, normalize_label
from phenosift.core.parameters import (
    Parameters,
    PatternParameters,
    PreprocessingParameters,
    SelectionParameters,
    ValidationParameters,
)
from phenosift.core.text_normalization import format_cells, number_repeated_names

__all__ = ["PatternClassifier", "SignatureClassifier", "SignatureSelector"]

Array = np.ndarray[Any, Any]
_Options = tuple[tuple[str, Any], ...]
_VALIDATION_OPTIONS = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}
# scikit-learn does the cross-validation.
_ESTIMATOR_DEFAULTS = {"case": None, "preset": "default", "connection": None, "validate": False}
# In a smaller input, such as a test fold, ordinary outliers can be the majority.
_MIN_COHORT_SIZE = 10


def _make_arguments_class(method: type[Parameters]) -> Any:
    """Make a base class whose __init__ names every parameter, as scikit-learn requires. None uses the preset."""
    groups = (method, PreprocessingParameters, ValidationParameters)
    defaults = {
        field.name: None for group in groups for field, _ in group.get_declarations()
    } | _ESTIMATOR_DEFAULTS
    fields = [(name, Any, dataclasses.field(default=default)) for name, default in defaults.items()]
    return dataclasses.make_dataclass("Arguments", fields, repr=False, eq=False, kw_only=True)


_SelectionArguments: Any = _make_arguments_class(SelectionParameters)
_PatternArguments: Any = _make_arguments_class(PatternParameters)


class _Estimator(BaseEstimator):  # type: ignore[misc]
    _method: ClassVar[str]
    case: Any
    connection: Mapping[str, Any] | None
    _annotation_indices: Sequence[int] = ()
    _repeated_feature_names: Sequence[str] = ()  # as given, where `feature_names_in_` has them numbered

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit the model.

        Args:
            X: Samples × genes. Columns that are sample annotations, such as "age", are ignored with a warning.
            y: Each sample's class.
            groups: Each sample's subject; the samples of one subject are held out together. By default it is
                taken from a subject column of `X`. False ignores such a column.

        Returns:
            This estimator.

        Raises:
            InvalidInput: `y` has one class, `case` is not one of two classes, or the service rejects the data.
        """
        values, y = validate_data(self, _prepare_features(X), y, **_VALIDATION_OPTIONS)
        has_repeated_names = isinstance(X, pd.DataFrame) and not X.columns.is_unique
        self._repeated_feature_names = format_cells(X.columns) if has_repeated_names else ()
        features = pd.DataFrame(values, copy=False)
        self._annotation_indices = sorted(find_non_gene_columns(features, self._get_feature_ids()))
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        names = self._get_class_names()
        if len(names) < 2:
            raise InvalidInput(f"y holds only one class, {format_list(names)}.", "ONE_CLASS")
        arguments = self.get_params() | {
            "case": self._get_case(names),
            "groups": groups if groups is None or groups is False else list(groups),
        }
        del arguments["connection"]
        # A separate connection per fit, so that a long parameter search accumulates no stored matrices.
        with connect(**{"progress": False, **(self.connection or {})}) as lab:
            train = getattr(lab, self._method)
            model = train(self._build_dataset(values, X), np.array(names)[codes], **arguments)
        self.model_file_: bytes = model.file.data
        self.genes_: pd.DataFrame = model.genes
        return self

    @property
    def model_(self) -> Model:
        """The fitted signature or catalog, for its report, its explanations and its own calls."""
        check_is_fitted(self)
        return _load_model(os.getpid(), tuple(sorted((self.connection or {}).items())), self.model_file_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.required = True
        return tags

    def _get_class_names(self) -> list[str]:
        """Number the classes if the services would merge two of them, or read one as a missing label."""
        names = format_cells(self.classes_)
        are_distinct = len({normalize_label(name) for name in names} - {""}) == len(names)
        return names if are_distinct else [f"class {number}" for number in range(len(names))]

    def _get_case(self, names: list[str]) -> str | list[str]:
        if self.case is None:  # Explicit, since the services otherwise treat "unknown" as a placeholder.
            return names[1] if len(names) == 2 else names
        if len(names) > 2 or self.case not in self.classes_.tolist():
            raise InvalidInput(
                f"case must be one of two classes, and y holds {format_list(names)}.", "UNKNOWN_LABEL"
            )
        return str(names[self.classes_.tolist().index(self.case)])

    def _get_feature_ids(self) -> Sequence[str]:
        names = self._repeated_feature_names or format_cells(getattr(self, "feature_names_in_", ()))
        return names or [f"x{index}" for index in range(self.n_features_in_)]

    def _build_dataset(self, values: Array, X: Any) -> Dataset:
        index = X.index if isinstance(X, pd.DataFrame) and X.index.is_unique else None
        frame = pd.DataFrame(values, index, list(self._get_feature_ids()), copy=False)
        annotations = frame.iloc[:, list(self._annotation_indices)]
        expression = frame.drop(columns=annotations.columns) if self._annotation_indices else frame
        return Dataset(expression, annotations, pd.DataFrame())


class _Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    def predict_proba(self, X: Any) -> Array:
        """Compute calibrated class probabilities.

        Args:
            X: Samples × the features given to `fit`.

        Returns:
            Samples × `classes_`. A sample that the model declines gets the training class priors, with a warning.

        Raises:
            InvalidInput: SAMPLE_NOT_SCORED, if most samples are incompatible with the model, as in other units.
        """
        model, names = self.model_, self._get_class_names()
        values = validate_data(self, _prepare_features(X), reset=False, **_VALIDATION_OPTIONS)
        calls = model.classify(self._build_dataset(values, X))
        if len(names) == 2:
            (contrast,) = model.contrasts
            case_probability = calls["probability"].to_numpy()
            by_class = {contrast.case: case_probability, contrast.control: 1 - case_probability}
            counts = {contrast.case: contrast.case_count, contrast.control: contrast.control_count}
        else:
            by_class = {name: calls[f"probability_{name}"].to_numpy() for name in names}
            counts = {contrast.case: contrast.case_count for contrast in model.contrasts}
        probabilities = np.nan_to_num(np.column_stack([by_class[name] for name in names]))
        is_declined = calls["call"].isna().to_numpy()
        if is_declined.any():
            if not model.empty_reason:
                _require_compatible(calls, values)
            reason = calls["reason"][is_declined].iloc[0]
            message = f"{is_declined.sum()} declined samples get the training class priors. {reason}"
            warnings.warn(message, stacklevel=2)
            probabilities[is_declined] = [counts[name] for name in names]
        return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))

    def decision_function(self, X: Any) -> Array:
        """Return the log odds of each class; with two classes, only those of `classes_[1]`."""
        log_odds = logit(np.clip(self.predict_proba(X), 1e-300, 1 - 1e-16))
        return np.asarray(log_odds[:, 1] if len(self.classes_) == 2 else log_odds)

    def predict(self, X: Any) -> Array:
        """Return the most probable class. `model_.classify` gives the model's own calls, which may decline."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])


class SignatureSelector(_SelectionArguments, SelectorMixin, _Estimator):  # type: ignore[misc]
    """Keeps the genes of a jackknife-stable signature, with their values as given."""

    _method = "select"

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        # The service appends " #1 after ..." to a repeated id that a spreadsheet converted to a date.
        date_ids = [
            date for gene in self.genes_.index if is_spreadsheet_date(date := gene.partition(" #")[0])
        ]
        return np.isin(self._get_feature_ids(), [*self.genes_.index, *date_ids])

    def transform(self, X: Any) -> Any:
        """Return the columns of `X` that hold the signature's genes."""
        return super().transform(_prepare_features(X))


class SignatureClassifier(_SelectionArguments, _Classifier):  # type: ignore[misc]
    """Classifies by a jackknife-stable signature."""

    _method = "select"


class PatternClassifier(_PatternArguments, _Classifier):  # type: ignore[misc]
    """Classifies by a cover of sub-phenotype patterns."""

    _method = "discover"


def _require_compatible(calls: pd.DataFrame, values: Array) -> None:
    """The class priors suit an outlier or a sample without values, but would hide a whole incompatible cohort."""
    required_column = "probability" if len(calls) >= _MIN_COHORT_SIZE else "score"
    has_values = np.isnan(values).mean(axis=1) < 0.5
    is_incompatible = calls[required_column].isna().to_numpy() & has_values
    if is_incompatible.mean() > 0.5:
        reason = calls["reason"][is_incompatible].iloc[0]
        message = f"{is_incompatible.sum()} of {len(calls)} samples cannot be classified. {reason}"
        raise InvalidInput(message, "SAMPLE_NOT_SCORED")


def _prepare_features(X: Any) -> Any:
    """Give a DataFrame the unique column names and numeric values that scikit-learn requires."""
    if not isinstance(X, pd.DataFrame):
        return X
    if not all(dtype.kind in "fiub" for dtype in set(X.dtypes)):
        X = pd.DataFrame(convert_to_numbers(X), X.index, X.columns)
    if X.columns.is_unique:
        return X
    if X.columns.inferred_type != "string":  # scikit-learn ignores such names
        return X.set_axis(range(X.shape[1]), axis=1)
    return X.set_axis(number_repeated_names(list(X.columns)), axis=1)


@lru_cache(maxsize=16)
def _load_model(process_id: int, options: _Options, model_file: bytes) -> Model:
    return _get_lab(process_id, options).load(model_file)


@cache
def _get_lab(_process_id: int, options: _Options) -> Lab:
    return connect(**dict(options))
