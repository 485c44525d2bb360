"""The interface that rules and lotteries share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, ClassVar

from fairopt.data.dataset import Dataset
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.spec.validation import set_fields
lazy from fairopt.rules.serialization.document import write_document
lazy from fairopt.rules.serialization.schema import Record


class Policy(ABC):
    """A `Rule` or a `Lottery`: the part of a solution that is used at run time."""

    about: Mapping[str, Any] = frozendict()
    """Metadata: a description of the spec, and the status, objective and bound of the solve."""

    is_lookup_table: ClassVar[bool] = False
    """Whether the policy stores a result per input row, and so depends on every spec column."""

    @abstractmethod
    def compute_probabilities(self, dataset: Dataset) -> ActionProbabilities:
        """Return the action distribution of each row of `dataset`."""

    @abstractmethod
    def encode_record(self) -> Record:
        """Return the tagged record that `api.loading` decodes to an equivalent policy."""

    @abstractmethod
    def describe_lines(self) -> list[str]:
        """Return the lines of the printed representation."""

    def encode_baseline(self) -> Any:
        """Return the spec and the aggregates that monitoring needs, as JSON data, or None."""
        return None

    def set_metadata(self, about: Mapping[str, Any]) -> None:
        set_fields(self, about=about)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a JSON file that `fairopt.load` opens in this and every later release.

        Parameters
        ----------
        path : str or path-like
            The output file. An existing file is replaced atomically.

        Raises
        ------
        SpecError
            If the policy holds a value that cannot be serialized, such as a lambda, or the file
            would exceed 500 MB.

        Examples
        --------
        >>> data = pd.DataFrame({"score": [1, 2], "label": [0, 1]})
        >>> spec = fo.Spec(fo.Classification("score", "label"), maximize=fo.accuracy)
        >>> fo.solve(spec, data).rule.save("rule.json")
        >>> fo.load("rule.json").about["objective"]
        1.0
        """
        write_document(
            path, self.encode_record(), self.about, self.describe_lines(), self.encode_baseline()
        )

    def __repr__(self) -> str:
        return "\n".join(self.describe_lines())


@dataclass(frozen=True)
class DecodeContext:
    """The second argument of each policy's `decode_record` class method."""

    trusted: Sequence[str]
    """The qualified names that fitted models may import, besides those trusted by default."""
    decode_policy: Callable[[object], Policy]
    """Decodes a nested record of any tag."""
