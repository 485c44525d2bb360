"""Fairness requirements as a spec, solved exactly."""

# Names load on first use, so that `fairopt --help` does not wait for pandas or a solver.
lazy from fairopt.analysis.audit.audit import audit
lazy from fairopt.analysis.audit.result import Audit
lazy from fairopt.analysis.comparison.compare import compare
lazy from fairopt.analysis.composition.bundles import Bundles, bundles
lazy from fairopt.analysis.composition.compare import compare_composition
lazy from fairopt.analysis.composition.operators import all_of, any_of, compete
lazy from fairopt.analysis.composition.task_dependence import relatedness
lazy from fairopt.analysis.diagnosis.diagnose import diagnose
lazy from fairopt.analysis.diagnosis.result import Diagnosis
lazy from fairopt.analysis.error_lower_bounds import limits
lazy from fairopt.analysis.frontier import frontier
lazy from fairopt.analysis.subgroup_search import worst_subgroups
lazy from fairopt.api.evaluation import check, evaluate
lazy from fairopt.api.interruption import Interrupted
lazy from fairopt.api.loading import load
lazy from fairopt.api.solution import Solution
lazy from fairopt.api.solve import solve, to_pyomo
lazy from fairopt.api.spec_records import unpickle_spec_value as _unpickle_spec_value  # noqa: F401
lazy from fairopt.api.write_lottery import write_lottery
lazy from fairopt.api.write_report import write_report
lazy from fairopt.data.preferences import convert_preferences
lazy from fairopt.decisions.assignment.decision import Assignment
lazy from fairopt.decisions.classification.decision import Classification
lazy from fairopt.decisions.division.decision import Division
lazy from fairopt.decisions.ranking.decision import Ranking
lazy from fairopt.decisions.regression.decision import Regression
lazy from fairopt.decisions.score_bands.decision import ScoreBands
lazy from fairopt.decisions.selection.decision import Selection
lazy from fairopt.decisions.selection.quotas import quotas
lazy from fairopt.decisions.single_slot.decision import SingleSlot
lazy from fairopt.errors import DataError, Infeasible, SolverError, SpecError, TimeLimit
lazy from fairopt.rules.lottery import Lottery
lazy from fairopt.rules.rule import Rule
lazy from fairopt.sklearn import FairClassifier, FairRegressor
lazy from fairopt.spec.action_payoff import ActionPayoff
lazy from fairopt.spec.calibration import (
    calibration,
    negative_class_balance,
    positive_class_balance,
    test_fairness,
)
lazy from fairopt.spec.change_count import ChangeCount
lazy from fairopt.spec.constraints import Requirement
lazy from fairopt.spec.disjunction import Disjunction
lazy from fairopt.spec.divergences import (
    distance_from_group_rule,
    hellinger,
    jensen_shannon,
    kl_divergence,
    mutual_information,
    total_variation,
)
lazy from fairopt.spec.division_criteria import (
    envy_free,
    equitable,
    exact_division,
    maximin_share,
    proportional,
)
lazy from fairopt.spec.group_fairness import (
    accuracy_parity,
    bounded_group_loss,
    conditional_parity,
    conditional_use_accuracy_equality,
    demographic_parity,
    equal_opportunity,
    equalized_odds,
    mean_parity,
    parity,
    predictive_equality,
    predictive_parity,
    threshold_parity,
    treatment_equality,
)
lazy from fairopt.spec.individual_fairness import individual_fairness
lazy from fairopt.spec.measures import Measure
lazy from fairopt.spec.prefix_quota import PrefixQuota
lazy from fairopt.spec.proxy_groups import ProxyGroups
lazy from fairopt.spec.rank_profile import RankProfile
lazy from fairopt.spec.ranking_measures import exposure, exposure_per_relevance, ndcg
lazy from fairopt.spec.spec import Spec
lazy from fairopt.spec.stable_matching import StableMatching
lazy from fairopt.spec.standard_measures import (
    absolute_loss,
    accuracy,
    balanced_accuracy,
    cost,
    count,
    error_rate,
    error_ratio,
    false_negative_rate,
    false_positive_rate,
    log_loss,
    lost_value,
    mean_output,
    negative_class_score,
    negative_predictive_value,
    payoff,
    positive_class_score,
    precision,
    rate,
    rate_at_least,
    selection_rate,
    squared_loss,
    total,
    total_value,
    true_negative_rate,
    true_positive_rate,
)
lazy from fairopt.spec.subgroup_fairness import subgroup_parity
lazy from fairopt.spec.welfare import (
    always,
    chance,
    chance_per_ticket,
    envy,
    leximin,
    nash,
    payment,
    relax_to_expectation,
    subsidy,
    utility,
    weighted_utility,
)

__all__ = [
    "ActionPayoff",
    "Assignment",
    "Audit",
    "Bundles",
    "ChangeCount",
    "Classification",
    "DataError",
    "Diagnosis",
    "Disjunction",
    "Division",
    "FairClassifier",
    "FairRegressor",
    "Infeasible",
    "Interrupted",
    "Lottery",
    "Measure",
    "PrefixQuota",
    "ProxyGroups",
    "RankProfile",
    "Ranking",
    "Regression",
    "Requirement",
    "Rule",
    "ScoreBands",
    "Selection",
    "SingleSlot",
    "Solution",
    "SolverError",
    "Spec",
    "SpecError",
    "StableMatching",
    "TimeLimit",
    "absolute_loss",
    "accuracy",
    "accuracy_parity",
    "all_of",
    "always",
    "any_of",
    "audit",
    "balanced_accuracy",
    "bounded_group_loss",
    "bundles",
    "calibration",
    "chance",
    "chance_per_ticket",
    "check",
    "compare",
    "compare_composition",
    "compete",
    "conditional_parity",
    "conditional_use_accuracy_equality",
    "convert_preferences",
    "cost",
    "count",
    "demographic_parity",
    "diagnose",
    "distance_from_group_rule",
    "envy",
    "envy_free",
    "equal_opportunity",
    "equalized_odds",
    "equitable",
    "error_rate",
    "error_ratio",
    "evaluate",
    "exact_division",
    "exposure",
    "exposure_per_relevance",
    "false_negative_rate",
    "false_positive_rate",
    "frontier",
    "hellinger",
    "individual_fairness",
    "jensen_shannon",
    "kl_divergence",
    "leximin",
    "limits",
    "load",
    "log_loss",
    "lost_value",
    "maximin_share",
    "mean_output",
    "mean_parity",
    "mutual_information",
    "nash",
    "ndcg",
    "negative_class_balance",
    "negative_class_score",
    "negative_predictive_value",
    "parity",
    "payment",
    "payoff",
    "positive_class_balance",
    "positive_class_score",
    "precision",
    "predictive_equality",
    "predictive_parity",
    "proportional",
    "quotas",
    "rate",
    "rate_at_least",
    "relatedness",
    "relax_to_expectation",
    "selection_rate",
    "solve",
    "squared_loss",
    "subgroup_parity",
    "subsidy",
    "test_fairness",
    "threshold_parity",
    "to_pyomo",
    "total",
    "total_value",
    "total_variation",
    "treatment_equality",
    "true_negative_rate",
    "true_positive_rate",
    "utility",
    "weighted_utility",
    "worst_subgroups",
    "write_lottery",
    "write_report",
]
