"""The problem of a classification, whose classes are its actions."""

from collections.abc import Callable, Hashable, Sequence

from fairopt._util.arrays import Floats
from fairopt.compiler.action_space import ActionSpace, Selector
from fairopt.compiler.base_problem import FamilyFactory
from fairopt.compiler.labelled_problem import LabelledProblem
from fairopt.compiler.linear_form import Scope
from fairopt.data.dataset import Dataset
from fairopt.data.splitting import HoldoutSplit
from fairopt.spec.atoms import LinearStatistic


class ClassificationProblem(LabelledProblem):
    """The actions are predictions of the column `label`."""

    def __init__(
        self,
        dataset: Dataset,
        space: ActionSpace,
        family_factory: FamilyFactory,
        label: str | None,
        get_probability_columns: Callable[[], Sequence[Hashable]],
        split: HoldoutSplit | None = None,
    ) -> None:
        super().__init__(
            dataset, space, family_factory, label, space.actions, get_probability_columns, split
        )

    def build_label_mask(self, selector: Selector, atom: LinearStatistic, scope: Scope) -> Floats:
        return self.action_space.build_mask(selector, atom, scope)
