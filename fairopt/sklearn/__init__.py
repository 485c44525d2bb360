"""scikit-learn estimators that wrap a model and a list of requirements."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ImportError('fairopt.sklearn needs scikit-learn. In a clone: pip install ".[sklearn]"')

from fairopt.sklearn.classifier import FairClassifier
from fairopt.sklearn.regressor import FairRegressor
from fairopt.sklearn.scoring import scorer
lazy from fairopt.sklearn.migration import migrate_pickle

__all__ = ["FairClassifier", "FairRegressor", "migrate_pickle", "scorer"]

# Pickles refer to these by their public path, so that the modules that define them can move.
FairClassifier.__module__ = FairRegressor.__module__ = scorer.__module__ = __name__
