"""The validated data of a diagnosis: a row per sample, in an order set only by the seed."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairopt._util.arrays import Floats, Ints, sum_by
from fairopt._util.formatting import format_list, join_phrases
from fairopt._util.messages import Parameter
from fairopt.analysis.diagnosis.losses import Loss
from fairopt.data import column_validation, splitting
from fairopt.data.column_validation import create_no_rows_error
from fairopt.data.dataset import Dataset, Grouping
from fairopt.data.label_encoding import infer_binary_labels
from fairopt.errors import DataError

MIN_GROUP_SIZE = 10


@dataclass(frozen=True, eq=False)
class Samples:
    """`labels` has a column per repeated label. Models are fitted to the first."""

    dataset: Dataset
    features: pd.DataFrame
    labels: Floats
    groups: Grouping
    weights: Floats
    loss: Loss

    def __len__(self) -> int:
        return self.dataset.row_count

    @property
    def group_codes(self) -> Ints:
        return self.groups.row_groups

    @property
    def loss_weights(self) -> Floats:
        """Each sample's weight in the mean loss of its group."""
        return self.weights * self.loss.compute_exposure(self.labels)

    @property
    def exposed_counts(self) -> Ints:
        """The number of samples in each group that can incur the loss."""
        return sum_by(self.group_codes, self.loss_weights > 0, self.groups.size).astype(np.intp)


def shuffle_dataset(dataset: Dataset, columns: Sequence[str], rng: np.random.Generator) -> Dataset:
    """Expand counts into samples, order them by the content of `columns`, and permute them."""
    if dataset.row_count == 0:
        raise create_no_rows_error()
    ordered = splitting.split_holdout(dataset, list(dict.fromkeys(columns)), 0).training
    return ordered.take_samples(rng.permutation(ordered.row_count))


def encode_binary_labels(
    dataset: Dataset, columns: Sequence[str], positive: Hashable | None
) -> Floats:
    """Return the label `columns` as an array in which the positive label is 1 and the other 0."""
    encoded = [
        column_validation.encode_categories(column_validation.get_column(dataset.frame, column))
        for column in columns
    ]
    classes = {values[code] for codes, values in encoded for code in np.unique(codes).tolist()}
    if len(classes) > 2:
        raise DataError(
            f"the label {format_list(columns)} has {len(classes):,} values, but a classifier is "
            'diagnosed on two. Recode the label, or pass a regressor and loss="squared".'
        )
    _, positive_label = infer_binary_labels(
        columns[0], sorted(classes, key=column_validation.get_sort_key), positive
    )
    return np.column_stack(
        [
            np.array([value == positive_label for value in values], float)[codes]
            for codes, values in encoded
        ]
    )


def validate_group_sizes(samples: Samples) -> None:
    """Require at least two groups, each with `MIN_GROUP_SIZE` samples that can incur the loss."""
    groups = samples.groups
    if groups.size < 2:
        raise DataError(
            t"{Parameter('by')} gives one group ({groups.describe_group(0)}), so there is no gap "
            t"to explain. Include rows of another group."
        )
    if len(small_groups := np.flatnonzero(samples.exposed_counts < MIN_GROUP_SIZE)):
        label = "negative" if samples.loss.name == "false-positive" else "positive"
        condition = f" with a {label} label" if samples.loss.is_one_sided else ""
        names = join_phrases(f"[{groups.describe_group(group)}]" for group in small_groups)
        raise DataError(
            f"each group needs {MIN_GROUP_SIZE} people{condition}, and there are fewer in "
            f"{names}. Merge small groups, or drop their rows."
        )
