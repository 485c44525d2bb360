"""Converts a pickle of fairopt 0.1.0, whose classes need not exist any more."""

import copyreg
import io
import pickle
import warnings
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any

from joblib.numpy_pickle import NumpyArrayWrapper, NumpyUnpickler
from joblib.numpy_pickle_utils import _validate_fileobject_and_memmap
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.tree._tree import Tree

from fairopt._util.atomic_write import create_atomic_path
from fairopt.errors import DataError, SpecError
from fairopt.families.learners.cost_sensitive_oracle import create_version_error
from fairopt.families.learners.sklearn_upgrade import (
    NUMERIC_TREE_ARGUMENT_COUNT,
    add_missing_attributes,
    is_installed_version,
    resolve_module_name,
    upgrade_tree_state,
)
from fairopt.sklearn.classifier import FairClassifier
from fairopt.sklearn.legacy_records import (
    SPEC_TAGS,
    LegacyObject,
    convert_estimator,
    convert_spec_value,
    create_unsupported_error,
)
from fairopt.sklearn.regressor import FairRegressor
from fairopt.sklearn.scoring import scorer
from fairopt.spec.serialization import unpickle_spec_value

_ESTIMATOR_CLASSES = {"FairClassifier": FairClassifier, "FairRegressor": FairRegressor}
_STABLE_MODULES = ("fairopt", "fairopt.sklearn")


@cache
def _create_legacy_class(class_name: str) -> type:
    return type(class_name, (LegacyObject,), {"class_name": class_name})


class _StoredTree:
    """Receives a scikit-learn tree, whose constructor differs between versions."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.state = state

    def __reduce__(self) -> Any:
        if len(self.arguments) == NUMERIC_TREE_ARGUMENT_COUNT:
            return upgrade_tree_state(self.state, self.arguments[0]).__reduce__()
        return Tree, self.arguments, self.state


class _ArrayReader(NumpyArrayWrapper):  # type: ignore[misc]
    """joblib stores an array of objects as a nested pickle, which needs the same substitutions."""

    def read_array(self, unpickler: Any, *arguments: Any, **options: Any) -> Any:
        if not self.dtype.hasobject:
            return super().read_array(unpickler, *arguments, **options)
        return _LegacyUnpickler("", unpickler.file_handle, ensure_native_byte_order=True).load()


_SUBSTITUTES = {
    ("sklearn.tree._tree", "Tree"): _StoredTree,
    ("joblib.numpy_pickle", "NumpyArrayWrapper"): _ArrayReader,
}


class _LegacyUnpickler(NumpyUnpickler):  # type: ignore[misc]
    """Reads plain and joblib pickles, with a `LegacyObject` for each object of 0.1.0."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("fairopt.") and module not in _STABLE_MODULES:
            return _create_legacy_class(name)
        if substitute := _SUBSTITUTES.get((module, name)):
            return substitute
        try:
            return super().find_class(resolve_module_name(module), name)
        except (ImportError, AttributeError) as error:
            raise DataError(
                f"the pickle needs {module}.{name}, which cannot be imported. Install that module "
                "or add its directory to PYTHONPATH. If a script defines it, call "
                "fairopt.sklearn.migrate_pickle(input_path, output_path) from that script."
            ) from error


class _ConvertingPickler(pickle.Pickler):
    """Writes each `LegacyObject` as a record, at any depth in a Pipeline, search or container."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, partial) and value.func is _create_legacy_class("_score"):
            return scorer, value.args
        if not isinstance(value, LegacyObject):
            add_missing_attributes(value)
            return NotImplemented
        if cls := _ESTIMATOR_CLASSES.get(value.class_name):
            constructor = copyreg._reconstructor  # type: ignore[attr-defined]
            return constructor, (cls, object, None), convert_estimator(value)
        if value.class_name in SPEC_TAGS:
            return unpickle_spec_value, (1, convert_spec_value(value))
        raise create_unsupported_error(value.class_name)


def _load_legacy_pickle(path: Path) -> Any:
    with path.open("rb") as file, _validate_fileobject_and_memmap(file, str(path)) as (stream, _):
        return _LegacyUnpickler(str(path), stream, ensure_native_byte_order=True).load()


def _report_version_changes(caught: list[warnings.WarningMessage]) -> None:
    """Raise if a model's scores are known to differ between versions; re-emit other warnings."""
    for message in {str(each.message): each.message for each in caught}.values():
        if (
            isinstance(message, InconsistentVersionWarning)
            and message.estimator_name == CalibratedClassifierCV.__name__
            and not is_installed_version(version := message.original_sklearn_version)
        ):
            raise create_version_error(version, "calibrated probabilities differ between versions")
        warnings.warn(message, stacklevel=3)


def migrate_pickle(input_path: str | PathLike[str], output_path: str | PathLike[str]) -> None:
    """Convert a pickle or joblib file of fairopt 0.1.0 that holds estimators.

    Parameters
    ----------
    input_path : str or path-like
        The file to convert. Unpickling can run code, so it must be trusted. It is never modified.
    output_path : str or path-like
        Where to write an uncompressed pickle, which `pickle.load` and `joblib.load` both open.

    Raises
    ------
    DataError
        If the file is damaged, or needs a class or library version that is not installed.
    SpecError
        If both paths name the same file.

    Examples
    --------
    >>> import pickle
    >>> from pathlib import Path
    >>> _ = Path("old.pkl").write_bytes(pickle.dumps({"threshold": 0.5}))
    >>> migrate_pickle("old.pkl", "new.pkl")
    >>> pickle.loads(Path("new.pkl").read_bytes())
    {'threshold': 0.5}
    """
    if Path(output_path).exists() and Path(output_path).samefile(input_path):
        raise SpecError("output_path is the same file as input_path. Write to another file.")
    buffer = io.BytesIO()
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            stored = _load_legacy_pickle(Path(input_path))
        _report_version_changes(caught)
        _ConvertingPickler(buffer).dump(stored)
        converted = pickle.loads(buffer.getbuffer())
    except DataError, SpecError, FileNotFoundError, PermissionError:
        raise
    except Exception as error:  # a pickle can raise any exception
        raise DataError(
            f"{Path(input_path).name!r} is damaged, or is not a pickle that can be opened with the "
            f"installed libraries: {error!r}. Restore it from a copy, or fit again."
        ) from error
    with create_atomic_path(output_path) as temporary_path:
        temporary_path.write_bytes(pickle.dumps(converted))
