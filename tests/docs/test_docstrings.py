"""Public names have docstrings with examples. `--doctest-modules` runs all but the measures'."""

import doctest
import inspect
import pydoc

import numpy as np
import pandas as pd
import pytest

import fairopt as fo

MEASURE_NAMES = [name for name in fo.__all__ if isinstance(getattr(fo, name), fo.Measure)]


@pytest.mark.parametrize("name", fo.__all__)
def test_public_name_has_examples(name):
    docstring = inspect.cleandoc(getattr(fo, name).__doc__ or "")
    _, _, examples = docstring.partition("\nExamples\n--------\n")
    assert ">>> " in examples


@pytest.mark.parametrize("name", MEASURE_NAMES)
def test_help_describes_the_measure_and_not_its_class(name):
    measure = getattr(fo, name)
    assert f"fo.{name}" in measure.__doc__
    assert inspect.getdoc(measure) == measure.__doc__
    assert measure.__doc__.splitlines()[0] in pydoc.render_doc(measure)


@pytest.mark.parametrize("name", MEASURE_NAMES)
def test_measure_example_runs(name):
    namespace = {"fo": fo, "np": np, "pd": pd}
    example = doctest.DocTestParser().get_doctest(getattr(fo, name).__doc__, namespace, name, "", 0)
    results = doctest.DocTestRunner().run(example)
    assert results.attempted > 0
    assert results.failed == 0


@pytest.mark.parametrize("name", [name for name in fo.__all__ if name not in MEASURE_NAMES])
def test_annotations_can_be_evaluated(name):
    """`inspect.signature` and `unittest.mock.create_autospec` evaluate them."""
    value = getattr(fo, name)
    members = inspect.getmembers(value, inspect.isfunction) if inspect.isclass(value) else []
    for function in [value, *(member for key, member in members if not key.startswith("_"))]:
        assert isinstance(inspect.get_annotations(function), dict)
