"""The `Classification` decision, and the rule family that it searches for each kind of score."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from fairopt._util.messages import Parameter
from fairopt._util.size_limits import MAX_CLASSES
from fairopt.compiler.action_space import ActionSpace
from fairopt.compiler.base_problem import create_dataset, require_rows
from fairopt.compiler.family import RuleFamily
from fairopt.compiler.labelled_problem import get_binary_probability_columns
from fairopt.data.dataset import BIN_LOW
from fairopt.data.label_encoding import infer_binary_labels
from fairopt.data.probability_validation import validate_distribution_columns
from fairopt.decisions.classification import scores
from fairopt.decisions.classification.problem import ClassificationProblem
from fairopt.errors import SpecError, require_at_most
from fairopt.families.thresholds.cell_pooling import CellSettings
from fairopt.families.thresholds.family import ThresholdFamily
from fairopt.spec import default_definitions, group_fairness, standard_measures
from fairopt.spec.constraints import Requirement
from fairopt.spec.decision import BindOptions, Decision, list_distances
from fairopt.spec.decision_arguments import (
    ADJUSTED_INDIVIDUAL_FAIRNESS,
    INDIVIDUAL_FAIRNESS_SCOPE,
    validate_adjust_by,
    validate_learner_fields,
    validate_uses,
)
from fairopt.spec.measures import Sum
from fairopt.spec.required_columns import RequiredColumns
from fairopt.spec.serialization import register_record
from fairopt.spec.spec import Spec
from fairopt.spec.validation import (
    Columns,
    set_fields,
    validate_action_columns,
    validate_column_name,
    validate_integer,
)
lazy from fairopt.decisions.classification.individual import create_individual_family
lazy from fairopt.decisions.classification.learner import ClassifierFamily
lazy from fairopt.decisions.classification.report import ClassificationPresenter
lazy from fairopt.families.learners.family import LearnerSettings
lazy from fairopt.families.prices.observed_labels import ClassProbabilityFamily
lazy from fairopt.families.prices.rounding import RoundedPriceFamily
lazy from fairopt.families.scorecards.argmax import ArgmaxSpace
lazy from fairopt.families.scorecards.fallback import FallbackScorecardFamily
lazy from fairopt.families.scorecards.family import ScorecardFamily
lazy from fairopt.families.scorecards.ordered import OrderedSpace
lazy from fairopt.families.thresholds.binned import BinnedThresholdFamily


@register_record(
    "classification",
    score="score",
    positive="positive",
    label="label",
    uses="uses",
    min_cell="min_cell",
    learner="learner",
    features="features",
    holdout="holdout",
    adjust_by="adjust_by",
)
@dataclass(frozen=True, init=False)
class Classification(Decision):
    """Predict a class for each row, from scores or from a model that is fitted to features.

    With one score, the rules are those in which P(selected | score, cell) is nondecreasing in the
    score. A cell is a combination of values of the columns in `uses`.

    Parameters
    ----------
    score : str or mapping, optional
        The score column. For several classes, a mapping from each class to its probability column.
    label : str, optional
        The column of true classes. Without it, the scores must be probabilities.
    uses : str or list of str
        The categorical columns that the rule may read. Each cell gets its own thresholds.
    positive : hashable, optional
        The positive label, where it is not evident.
    min_cell : int
        The data are refused if many people are in smaller cells. With a `label`, a cell of fewer
        than `min(5, min_cell)` people is pooled with a larger cell.
    learner : scikit-learn estimator, optional
        Fitted to `features` in place of a `score`.
    features : list of str
        The columns that a learner's rule reads.
    holdout : float
        The share of rows that no fit sees, on which the requirements hold.
    adjust_by : str or list of str
        Numeric columns, such as predicted group probabilities. The rule thresholds the score plus
        a linear function of them, and reads no group outside `uses`. The search is heuristic.

    Raises
    ------
    SpecError
        If both or neither of `score` and `learner` are given, or `label` is in `uses`.

    Examples
    --------
    >>> data = pd.DataFrame({"score": [1, 2, 3, 4], "repaid": [0, 0, 1, 1]})
    >>> decision = fo.Classification(score="score", label="repaid")
    >>> fo.solve(fo.Spec(decision, maximize=fo.accuracy), data).objective
    1.0
    """

    score: str | Mapping[Any, str] | None
    label: str | None
    uses: tuple[str, ...]
    positive: Hashable | None
    min_cell: int
    learner: Any
    features: tuple[str, ...]
    holdout: float
    adjust_by: tuple[str, ...] = ()

    def __init__(
        self,
        score: str | Mapping[Any, str] | None = None,
        label: str | None = None,
        uses: Columns = (),
        positive: Hashable | None = None,
        min_cell: int = 20,
        *,
        learner: Any = None,
        features: Columns = (),
        holdout: float = 0.3,
        adjust_by: Columns = (),
    ) -> None:
        parameter = Parameter("score")
        set_fields(
            self,
            **validate_learner_fields(parameter, score, learner, features, holdout, label, uses),
            score=None if score is None else _validate_scores(score),
            label=None if label is None else validate_column_name(label, "label="),
            uses=validate_uses(uses, label),
            positive=positive,
            min_cell=validate_integer(min_cell, "min_cell="),
        )
        set_fields(self, adjust_by=validate_adjust_by(adjust_by, self._list_scores(), self.label))
        if positive is not None and isinstance(score, Mapping):
            raise SpecError(
                t"with several classes, none is the positive one. Drop {Parameter('positive')}, "
                t"and name the class in each measure, as in fo.true_positive_rate.of(class)."
            )
        if label is None and positive is not None:
            raise SpecError(
                t"{Parameter('positive')} names a value of the label. Give {Parameter('label')} "
                t"too, or drop it."
            )

    def _list_scores(self) -> list[str]:
        names = self.score.values() if isinstance(self.score, Mapping) else [self.score]
        return [name for name in names if name is not None]

    def get_required_columns(self) -> RequiredColumns:
        categories = self.uses if self.label is None else (*self.uses, self.label)
        return RequiredColumns((*self._list_scores(), *self.adjust_by), categories, self.features)

    def get_class_label(self) -> str | None:
        return self.label

    def get_binary_score(self) -> str | None:
        return self.score if isinstance(self.score, str) and not self.adjust_by else None

    def get_default_definitions(
        self, by: Columns | None, within: float | None, favourable: Hashable | None
    ) -> Mapping[str, Requirement]:
        if by is None:
            return {}
        return default_definitions.build_standard_definitions(by, within, favourable)

    def get_extended_definitions(
        self, data: object, by: tuple[str, ...], within: float | None
    ) -> Mapping[str, Requirement]:
        information_limit = default_definitions.build_information_limit(by)
        if isinstance(self.score, Mapping):
            return information_limit
        use_accuracy = group_fairness.conditional_use_accuracy_equality(by, within=within)
        return {
            "predictive parity": group_fairness.predictive_parity(by, within=within),
            "conditional use accuracy equality": use_accuracy,
            "treatment equality": group_fairness.treatment_equality(by, within=within),
            **information_limit,
            **default_definitions.build_subgroup_parity(by, within),
        }

    def create_presenter(self) -> ClassificationPresenter:
        columns = [*self._list_scores(), *self.adjust_by, *self.uses, *self.features]
        return ClassificationPresenter(columns, self.label, isinstance(self.score, Mapping))

    def bind_data(self, data: object, options: BindOptions) -> ClassificationProblem:
        categories = self.get_required_columns().categories
        dataset = create_dataset(require_rows(data), options, categories)
        factory = partial(self._create_family, 0 if options.is_subsample else self.min_cell)
        if isinstance(self.score, Mapping):
            classes, columns = tuple(self.score), list(self.score.values())
            recalls = [standard_measures.true_positive_rate.of([each]) for each in classes]
            defaults = {"balanced_accuracy": Sum(tuple((1 / len(recalls), r) for r in recalls))}
            space = ActionSpace(classes, one_vs_rest=classes, default_measures=defaults)
            problem = ClassificationProblem(dataset, space, factory, self.label, lambda: columns)
            validate_distribution_columns(dataset, columns, "class")
            return problem
        actions, split = options.actions or (0, 1), None
        if options.actions is None and self.label is not None:
            actions = infer_binary_labels(self.label, dataset.values[self.label], self.positive)
        if self.learner is not None and options.is_solving:
            split = self._get_learner_settings().split_dataset(dataset)
            dataset = split.holdout
        get_columns = partial(get_binary_probability_columns, dataset, str(self.score))
        space = ActionSpace(actions, actions[1:])
        return ClassificationProblem(dataset, space, factory, self.label, get_columns, split)

    def _get_learner_settings(self) -> LearnerSettings:
        return LearnerSettings(self.learner, self.features, str(self.label), self.holdout)

    def _create_family(
        self, min_cell: int, problem: ClassificationProblem, spec: Spec
    ) -> RuleFamily:
        is_multiclass, has_label = isinstance(self.score, Mapping), self.label is not None
        has_distances = bool(list_distances(spec.measures))
        if not self.adjust_by and (spec.randomize or has_distances or not is_multiclass):
            return self._create_unadjusted_family(min_cell, problem, spec)
        if has_distances:
            raise SpecError(ADJUSTED_INDIVIDUAL_FAIRNESS)
        space, names = problem.action_space, self._list_scores()
        family = ScorecardFamily if self.adjust_by else FallbackScorecardFamily
        return family(
            problem.dataset,
            space,
            CellSettings(names[0], self.uses, min_cell, has_label),
            lambda cells: (
                ArgmaxSpace(cells, space, names, self.adjust_by, shares_scores=True)
                if is_multiclass
                else OrderedSpace(cells, space.size, names[0], self.adjust_by)
            ),
            self._create_unadjusted_family(min_cell, problem, spec),
            is_unadjusted_exact=is_multiclass and not has_label,
        )

    def _create_unadjusted_family(
        self, min_cell: int, problem: ClassificationProblem, spec: Spec
    ) -> RuleFamily:
        dataset, space, score = problem.dataset, problem.action_space, self.score
        distances = list_distances(spec.measures)
        if score is None:
            if distances:
                raise SpecError(INDIVIDUAL_FAIRNESS_SCOPE)
            return ClassifierFamily(problem, self._get_learner_settings())
        if distances:
            return create_individual_family(problem, distances, score, self.uses, min_cell)
        if isinstance(score, Mapping):
            mixtures = ClassProbabilityFamily(
                dataset, space, self.uses, list(score.values()), problem.take_expectation, min_cell
            )
            return mixtures if spec.randomize else RoundedPriceFamily(mixtures)
        if self.label is None:
            get_binary_probability_columns(dataset, score)
        family = BinnedThresholdFamily if BIN_LOW in dataset.frame.columns else ThresholdFamily
        return family(
            dataset,
            space.actions,
            CellSettings(score, self.uses, min_cell, self.label is not None),
            partial(scores.describe_reversed_score, score, space.actions, problem.label_codes),
        )


def _validate_scores(score: object) -> str | Mapping[Any, str]:
    if not isinstance(score, Mapping):
        return validate_column_name(score, "score=")
    if len(score) < 2:
        raise SpecError(
            t"{Parameter('score')} needs a probability column for each of two or more classes."
        )
    require_at_most(MAX_CLASSES, len(score), "classes", "Merge the rare ones.", SpecError)
    return frozendict(validate_action_columns(score, "score="))
