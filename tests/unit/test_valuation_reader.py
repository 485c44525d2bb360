"""Wide valuation files."""

from unittest.mock import Mock

import numpy as np
import pandas as pd

from fairopt._util.formatting import normalize_key
from fairopt.decisions.division import valuation_reader
from fairopt.io import table_reader


def test_name_comparisons_are_linear_in_the_item_count(tmp_path, monkeypatch):
    item_count = 300
    values = np.random.default_rng(0).integers(0, 100, (2, item_count))
    frame = pd.DataFrame(values, ["Ada", "Ben"]).rename(columns="item {}".format)
    frame.to_csv(tmp_path / "values.csv")
    spy = Mock(wraps=normalize_key)
    for module in (table_reader, valuation_reader):
        monkeypatch.setattr(module, "normalize_key", spy)

    parsed = valuation_reader.read_valuations(tmp_path / "values.csv")

    assert parsed.to_dict() == frame.to_dict()
    assert item_count <= spy.call_count <= 20 * item_count
