"""Spec objects pickle as records that a new process can decode."""

import copy
import pickle
import subprocess
import sys

import fairopt as fo
from fairopt.spec.serialization import RECORD_TYPES


def test_unpickling_in_a_new_process_registers_every_tag():
    for name in fo.__all__:  # resolve the lazy imports, which registers every tag in this process
        getattr(fo, name)
    code = (
        "import pickle, sys; pickle.load(sys.stdin.buffer);"
        "print(*sys.modules['fairopt.spec.serialization'].RECORD_TYPES)"
    )
    output = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(fo.accuracy))
    assert set(output.decode().split()) == set(RECORD_TYPES)


def test_shallow_copy_shares_nested_objects():
    spec = fo.Spec(fo.Classification("score"), maximize=fo.accuracy)
    assert copy.copy(spec).objective is fo.accuracy
