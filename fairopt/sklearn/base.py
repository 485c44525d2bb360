"""The base estimator: cross-fit a model, solve for a rule on held-out scores, and predict."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import zip_longest
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.utils import _safe_indexing, check_random_state, get_tags, indexable
from sklearn.utils.validation import (
    _check_method_params,
    _check_sample_weight,
    check_is_fitted,
    validate_data,
)

from fairopt._util.arrays import Floats, Ints
from fairopt._util.formatting import suggest_name
from fairopt.api.solution import Solution
from fairopt.api.solve import solve
from fairopt.data.column_validation import create_flat_index
from fairopt.errors import DataError, SpecError
from fairopt.rules.ids import parse_ids, validate_repeated_ids
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.rules.sampling import draw_by_id
from fairopt.sklearn import group_model, validation
from fairopt.sklearn.fit_parameters import (
    create_router,
    create_splitter,
    find_weight_keyword,
    route_fit_parameters,
)
from fairopt.sklearn.row_hashing import (
    draw_by_batch,
    has_repeated_rows,
    hash_row_contents,
    hash_rows,
)
from fairopt.sklearn.serialization import decode_estimator, encode_estimator
from fairopt.spec.decision import Decision
from fairopt.spec.measures import Measure
from fairopt.spec.required_columns import collect_required_columns
from fairopt.spec.serialization import Record
from fairopt.spec.spec import Spec
from fairopt.spec.validation import Columns, validate_column_name, validate_column_names

_METADATA_REQUEST = {"sensitive_features": True}


class FairEstimator(MetaEstimatorMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """A meta-estimator that post-processes scores. Subclasses define the decision."""

    __metadata_request__fit: ClassVar = _METADATA_REQUEST
    __metadata_request__predict: ClassVar = _METADATA_REQUEST
    __metadata_request__predict_proba: ClassVar = _METADATA_REQUEST
    __metadata_request__score: ClassVar = _METADATA_REQUEST

    _default_objective: ClassVar[dict[str, Measure]]
    _kernel_columns: list[Ints] | None = None
    """For a precomputed kernel, the column indices of each model, which are its training rows."""
    _has_repeated_rows = False
    _group_columns: Mapping[str, Any] = frozendict()
    """The column of each class of `group_estimator`, whose probability adjusts the score."""
    # These defaults serve a pickle, or a subclass, that lacks the parameter.
    allow_repeated_ids = False
    group_estimator: Any = None
    allow_missing: Columns = ()
    guarantee = "calibrated"

    @abstractmethod
    def _validate_targets(self, y: Any) -> Any:
        """Return `y` as a validated one-dimensional array."""

    @abstractmethod
    def _create_decision(
        self, label: str, reserved_names: Sequence[str]
    ) -> tuple[Decision, list[str]]:
        """Return the decision and its score columns, whose names avoid `reserved_names`."""

    @abstractmethod
    def _compute_scores(self, model: Any, features: Any) -> Floats:
        """Return the scores of `model`, of shape (rows, score columns)."""

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        sensitive_features: Any = None,
        **fit_params: Any,
    ) -> Self:
        """Fit a model on each fold, and solve for the optimal rule on the held-out scores.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame
            The features, in any form that `estimator` accepts.
        y : array-like of shape (n_samples,)
            The true targets.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row.
        sensitive_features : DataFrame, dict or array-like, optional
            The columns that the requirements name, if `X` lacks them. A single array is the
            spec's only group column.
        **fit_params : dict
            `groups` goes to the splitter `cv`, and the rest to the estimator's `fit`. Under
            metadata routing, each goes to the objects that request it.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        DataError
            If a required column is absent or invalid.
        SpecError
            If the parameters do not form a valid spec, or `cv` holds a row out twice.
        Infeasible
            If no rule meets the requirements on the held-out rows.
        """
        validate_data(self, X, y, skip_check_array=True)
        y = self._validate_targets(y)
        X, y = indexable(X, y)
        if sample_weight is not None:
            sample_weight = _check_sample_weight(sample_weight, y, ensure_non_negative=True)
        is_seed = isinstance(self.random_state, Integral)
        generator = check_random_state(self.random_state)
        self.seed_ = int(self.random_state if is_seed else generator.randint(2**31 - 1))

        input_names = [
            *validation.list_column_names(X),
            *validation.list_column_names(sensitive_features),
        ]
        self._group_columns = {}
        spec, label, group_names, column_names = self._build_spec(input_names)
        self._sensitive_column = validation.infer_group_name(X, sensitive_features, group_names)
        columns = validation.collect_named_columns(
            X, len(y), sensitive_features, self._sensitive_column, column_names
        )
        weight = (
            None if sample_weight is None else validation.make_unique_name("weight", column_names)
        )
        columns |= {label: y, **({weight: sample_weight} if weight else {})}
        self._hidden_columns = self._list_hidden_columns(
            validation.list_column_names(X), group_names
        )

        features = validation.drop_columns(X, self._hidden_columns)
        groups = None
        if self.group_estimator is not None:
            uses = validate_column_names(self.uses, "uses=")
            unread = {name: columns[name] for name in group_names if name not in uses}
            groups = group_model.build_group_labels(self.group_estimator, unread)
            self._group_columns = group_model.name_probability_columns(
                self.group_estimator, groups, [*input_names, *self._score_columns]
            )
            spec = self._build_spec(input_names)[0]
        holdout_rows, scores = self._fit_models(features, y, groups, sample_weight, fit_params)
        self._has_repeated_rows = is_seed and has_repeated_rows(features, len(y))
        frame = validation.build_frame(
            {name: values[holdout_rows] for name, values in columns.items()} | scores
        )
        if not isinstance(holdout_rows, slice):
            frame.index = pd.Index(holdout_rows)  # so that an error names the row's position in X
        self.solution_ = self._solve_spec(spec, frame, weight)
        self.rule_ = self.solution_.rule
        self._rule_columns = [
            name for name in self.rule_.required_columns.names if name not in scores
        ]
        return self

    def _solve_spec(self, spec: Spec, frame: pd.DataFrame, weight: str | None) -> Solution:
        return solve(
            spec,
            frame,
            weight=weight,
            time_limit=self.time_limit,
            confidence=self.confidence,
            allow_missing=self.allow_missing,
            guarantee=self.guarantee,
        )

    def _build_spec(self, input_names: Sequence[str]) -> tuple[Spec, str, list[str], list[str]]:
        """Return the spec, its label column, its group columns, and all its input columns."""
        objective = {"maximize": self.maximize, "minimize": self.minimize}
        if self.maximize is None and self.minimize is None:
            objective = self._default_objective
        require = () if self.require is None else self.require
        reserved_names = [*input_names, *validate_column_names(self.uses, "uses=")]
        label = validation.make_unique_name("y", reserved_names)
        decision, self._score_columns = self._create_decision(label, reserved_names)
        spec = Spec(decision, **objective, require=require, randomize=self.randomize)
        required, generated_names = (
            collect_required_columns(decision, spec.measures),
            (label, *self._score_columns),
        )
        group_names = [name for name in required.categories if name not in generated_names]
        return (
            spec,
            label,
            group_names,
            [name for name in required.names if name not in generated_names],
        )

    def _list_hidden_columns(
        self, feature_names: Sequence[str], group_names: Sequence[str]
    ) -> list[str]:
        """Return the columns of X that are not passed to the wrapped estimator."""
        ids = [] if self.id is None else [validate_column_name(self.id, "id=")]
        if self.hide is None:
            model = self.estimator
            if isinstance(model, FrozenEstimator) and hasattr(model, "feature_names_in_"):
                fitted_names = set(model.feature_names_in_)
                return [
                    name
                    for name in [*feature_names, *group_names, *ids]
                    if name not in fitted_names
                ]
            return [*group_names, *ids]
        hide = validate_column_names(self.hide, "hide=")
        for name in hide:
            if name not in feature_names:
                suggestion = suggest_name(name, feature_names)
                raise DataError(f"hide= names {name!r}, no column of X.{suggestion}")
        return [*hide, *ids]

    def _fit_models(
        self, features: Any, y: Any, groups: Any, weights: Any, fit_params: dict[str, Any]
    ) -> tuple[Ints | slice, Any]:
        """Set `estimators_`. Return the held-out rows and their scores by column name."""
        self._kernel_columns, is_frozen = None, isinstance(self.estimator, FrozenEstimator)
        if is_frozen and isinstance(self.group_estimator, FrozenEstimator | None):
            self._store_models([(self.estimator, self.group_estimator)])
            inputs = self._compute_inputs(self.estimator, self.group_estimator, features)
            return slice(None), self._map_score_columns(inputs)
        split_params, estimator_params = route_fit_parameters(
            self, None if is_frozen else weights, fit_params
        )
        has_groups = split_params.get("groups") is not None
        splitter = create_splitter(
            self.cv, y, is_stratified=is_classifier(self), has_groups=has_groups, seed=self.seed_
        )
        folds = list(splitter.split(features, y, **split_params))
        holdout_rows = np.concatenate([test for _, test in folds])
        if np.bincount(holdout_rows).max() > 1 or any(
            np.isin(test, train).any() for train, test in folds
        ):
            raise SpecError("cv= must hold each row out at most once, and not fit on it then.")
        if is_pairwise := get_tags(self.estimator).input_tags.pairwise:
            _check_kernel_width(features, len(y))

        def select_block(rows: Ints, training_rows: Ints) -> Any:
            block = _safe_indexing(features, rows)
            return _select_kernel_columns(block, training_rows) if is_pairwise else block

        def fit_model(rows: Ints) -> tuple[Any, Any]:
            block, options = (
                select_block(rows, rows),
                _check_method_params(features, estimator_params, rows),
            )
            model = self._clone_with_seed(self.estimator).fit(block, y[rows], **options)
            if groups is None:
                return model, None
            keyword = None if weights is None else find_weight_keyword(self.group_estimator)
            options = {keyword: weights[rows]} if keyword else {}
            return model, self._clone_with_seed(self.group_estimator).fit(
                block, groups[rows], **options
            )

        training_sets = [train for train, _ in folds]
        models = [fit_model(train) for train in training_sets]
        scores = [
            self._compute_inputs(*pair, select_block(test, train))
            for pair, (train, test) in zip(models, folds, strict=True)
        ]
        # The rule is solved for the mixture of these models' score distributions, which a refit or
        # an average of scores would change. A deterministic rule can use only one model.
        if self.refit:
            training_sets = [np.arange(len(y))]
            models = [fit_model(training_sets[0])]
        self._store_models(models if self.randomize else models[:1])
        if is_pairwise:
            self._kernel_columns = training_sets[: len(self.estimators_)]
            self._kernel_width = len(y)
        self._fold_weights = [
            len(test) if weights is None else weights[test].sum() for _, test in folds
        ]
        order = np.argsort(holdout_rows)
        return holdout_rows[order], self._map_score_columns(np.concatenate(scores)[order])

    def _store_models(self, pairs: Sequence[tuple[Any, Any]]) -> None:
        self.estimators_ = [model for model, _ in pairs]
        self.group_estimators_ = [model for _, model in pairs if model is not None]

    def _compute_inputs(self, model: Any, group_estimator: Any, features: Any) -> Floats:
        """Return the scores of `model`, followed by the probabilities of the groups."""
        scores = self._compute_scores(model, features)
        if group_estimator is None:
            return scores
        classes = list(self._group_columns.values())
        groups = group_model.predict_group_probabilities(group_estimator, features, classes)
        return np.hstack([scores, groups])

    def _clone_with_seed(self, estimator: Any) -> Any:
        """Clone `estimator`, setting each `random_state` that is None to `seed_`."""
        model = clone(estimator)
        unseeded = [
            name
            for name, value in model.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        ]
        return model.set_params(**dict.fromkeys(unseeded, self.seed_))

    def _map_score_columns(self, scores: Floats) -> dict[str, Floats]:
        return dict(zip([*self._score_columns, *self._group_columns], scores.T, strict=True))

    def _compute_probabilities(self, X: Any, sensitive_features: Any) -> ActionProbabilities:
        check_is_fitted(self, "rule_")
        features = validation.drop_columns(X, self._hidden_columns)
        pairs = list(
            zip_longest(self.estimators_, self.group_estimators_ if self._group_columns else ())
        )
        if self._kernel_columns is None:
            scores = [self._compute_inputs(*pair, features) for pair in pairs]
        else:
            _check_kernel_width(features, self._kernel_width)
            scores = [
                self._compute_inputs(*pair, _select_kernel_columns(features, columns))
                for pair, columns in zip(pairs, self._kernel_columns, strict=True)
            ]
        columns = validation.collect_named_columns(
            X, len(scores[0]), sensitive_features, self._sensitive_column, self._rule_columns
        )
        by_model = [
            self.rule_.evaluate_frame(
                validation.build_frame(columns | self._map_score_columns(model_scores))
            )[1]
            for model_scores in scores
        ]
        if len(by_model) == 1:
            return by_model[0]  # type: ignore[no-any-return]
        mixture: Any = sum(
            weight * fold.distributions[fold.codes]
            for weight, fold in zip(self._fold_weights, by_model, strict=True)
        )
        return ActionProbabilities.from_rows(mixture / mixture.sum(axis=1, keepdims=True))

    def probabilities(self, X: Any, *, sensitive_features: Any = None) -> pd.DataFrame:
        """Return each row's probability of each prediction.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame
            The features, in any form that `estimator` accepts.
        sensitive_features : DataFrame, dict or array-like, optional
            The columns in `uses`, if `X` lacks them.

        Returns
        -------
        DataFrame
            One row per row of `X`, and one column per class or grid value.

        Raises
        ------
        DataError
            If a column in `uses` is absent, or has a value that `fit` did not see.
        """
        probabilities = self._compute_probabilities(X, sensitive_features)
        index = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(len(probabilities.codes))
        return probabilities.to_frame(index, create_flat_index(self.rule_.actions))

    def _draw_actions(self, X: Any, sensitive_features: Any) -> Ints:
        """Sample each row's prediction, as an index into the rule's actions."""
        probabilities = self._compute_probabilities(X, sensitive_features)
        row_count = len(probabilities.codes)

        def generate_uniforms(rows: Ints) -> Floats:
            features = validation.drop_columns(X, self._hidden_columns)
            if self.id is not None:
                columns = validation.collect_named_columns(
                    X, row_count, sensitive_features, None, [self.id]
                )
                id_column = pd.Series(columns[self.id], name=self.id, copy=False)
                ids = parse_ids(id_column)
                if not self.allow_repeated_ids:
                    validate_repeated_ids(id_column, ids, partial(hash_rows, X))
                return draw_by_id(self.seed_, ids.take(rows))
            if isinstance(self.random_state, Integral):
                if self._has_repeated_rows:
                    return draw_by_batch(features, probabilities, rows, self.seed_)
                return hash_row_contents(features, row_count, rows, self.seed_)
            uniforms: Floats = check_random_state(self.random_state).random_sample(len(rows))
            return uniforms

        return probabilities.draw_actions(generate_uniforms)

    def get_metadata_routing(self) -> Any:
        """Return the metadata routing of this estimator.

        Returns
        -------
        MetadataRouter
            The routes to this estimator, its `estimator` and its `cv`.
        """
        return create_router(self)

    def __getstate__(self) -> Record:
        return encode_estimator(vars(self))

    def __setstate__(self, record: Record) -> None:
        self.__dict__.update(decode_estimator(record))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        return tags


def _check_kernel_width(kernel: Any, training_row_count: int) -> None:
    if (shape := np.shape(kernel))[1:] != (training_row_count,):
        raise DataError(
            f"X has shape {shape}, but a precomputed kernel or distance matrix needs one column "
            f"for each of the {training_row_count:,} rows given to fit."
        )


def _select_kernel_columns(kernel: Any, columns: Ints) -> Any:
    matrix = kernel.tocsr() if hasattr(kernel, "tocsr") else np.asarray(kernel)
    return matrix[:, columns]
