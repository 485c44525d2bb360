"""Setup for the examples in docstrings, which run as doctests."""

import numpy as np
import pandas as pd
import pytest

import fairopt as fo


@pytest.fixture(autouse=True)
def prepare_doctest(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("doctest_namespace").update(fo=fo, np=np, pd=pd)
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
