"""Input just past each size limit is rejected immediately, under memory and CPU limits.

One child process runs every case: `python -m tests.integration.test_size_limits DIRECTORY`.
"""

import base64
import io
import json
import os
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from fairopt._util import size_limits
from tests.support.paths import ROOT_DIRECTORY
lazy from fairopt.io import xlsx_writer

MEMORY, CPU_SECONDS = 4 << 30, 60
SCORED = fo.Classification("score", "label")
PARITY = fo.demographic_parity("group")


def create_people(row_count, groups=2, **columns):
    indices = np.arange(row_count)
    defaults = {
        "group": indices % groups,
        "score": (indices + 1) / (row_count + 1),
        "label": indices // 2 % 2,
    }
    return pd.DataFrame(defaults | columns)


def create_names(limit):
    return {f"c{index}": f"c{index}" for index in range(limit + 1)}


def solve_spec(decision, data, *require, objective=fo.accuracy, **options):
    return fo.solve(fo.Spec(decision, maximize=objective, require=require), data, **options)


def create_unit_values(agents, items):
    return pd.DataFrame(np.ones((agents, items)))


def call_with_learner(function, **options):
    from sklearn.linear_model import LogisticRegression

    return function(learner=LogisticRegression(), features="score", label="label", **options)


def run_diagnosis(**options):
    return call_with_learner(fo.diagnose, data=create_people(400), by="group", **options)


def create_single_slot(limit):
    return fo.SingleSlot(dict.fromkeys(create_names(limit), "score"))


def solve_many_patterns():
    columns = {f"c{bit}": np.arange(1 << 17) >> bit % 17 & 1 for bit in range(22)}
    subgroups = fo.subgroup_parity(fo.selection_rate, list(columns), depth=3)
    solve_spec(SCORED, create_people(1 << 17, **columns), subgroups)


def load_oversized_file():
    with Path("rule.json").open("wb") as file:
        file.truncate(size_limits.MAX_SAVED_BYTES + 1)
    fo.load("rule.json")


def create_archive_with_declared_size(size):
    """Return a small ZIP archive that declares an uncompressed size of `size`."""
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("part", "")
        archive.getinfo("part").file_size = size
    return content.getvalue()


def decode_oversized_models():
    from fairopt.families.learners.skops_archive import decode_archive

    decode_archive(
        base64.b64encode(
            create_archive_with_declared_size(size_limits.MAX_MODEL_BYTES + 1)
        ).decode(),
        [],
        None,
    )


def create_ranking_case(item_count):
    spec = fo.Spec(fo.Ranking("relevance"), maximize=fo.total_value)
    return spec, pd.DataFrame({"relevance": np.arange(item_count)})


def read_oversized_workbook():
    from fairopt.io.table_loading import read_table

    (path := Path("large.xlsx")).write_bytes(
        create_archive_with_declared_size(size_limits.MAX_WORKBOOK_BYTES + 1)
    )
    read_table(path)


def read_oversized_sheet():
    from openpyxl import Workbook

    from fairopt.io.table_loading import read_table

    book = Workbook()
    book.active.cell(size_limits.MAX_SHEET_CELLS // 1000 + 1, 1000, "far")
    book.save(path := Path("far.xlsx"))
    read_table(path)


def solve_many_counts():
    import duckdb

    from fairopt.data.lazy import aggregation

    aggregation.MAX_COUNTS = 1000  # the real limit takes seconds to reach
    with duckdb.connect(config={"threads": 1}) as database:
        solve_spec(SCORED, database.from_df(create_people(1001, 1001)), PARITY)


CASES = {
    "MAX_GROUPS": lambda: solve_spec(
        SCORED, create_people(n := size_limits.MAX_GROUPS + 1, n), PARITY
    ),
    "MAX_GROUP_ACTIONS": lambda: solve_spec(
        fo.Regression("score", grid=2000),
        create_people(501, 501),
        PARITY,
        objective=-fo.squared_loss,
    ),
    "MAX_TASKS": lambda: create_single_slot(size_limits.MAX_TASKS),
    "MAX_CLASSES": lambda: fo.Classification(create_names(size_limits.MAX_CLASSES)),
    "MAX_OUTPUTS": lambda: fo.Regression("score", grid=range(10**12)),
    "MAX_COMBINATIONS": lambda: fo.subgroup_parity(fo.selection_rate, list(create_names(62))),
    "MAX_PATTERN_SUMS": solve_many_patterns,
    "MAX_POINTS": lambda: solve_spec(
        SCORED, create_people(size_limits.MAX_POINTS + 1), fo.individual_fairness("score")
    ),
    "MAX_DIVERGENCE_TERMS": lambda: solve_spec(
        SCORED, create_people(n := 100_001, n), fo.mutual_information("group") <= 0.01
    ),
    "MAX_LEARNER_PEOPLE": lambda: solve_spec(
        call_with_learner(fo.Classification),
        create_people(4, n=size_limits.MAX_LEARNER_PEOPLE // 4 + 1),
        count="n",
    ),
    "MAX_VALUES": lambda: solve_spec(
        fo.Division(), {agent: {agent: 1} for agent in range(3163)}, objective=fo.total_value
    ),
    "MAX_PAIR_TERMS": lambda: solve_spec(
        fo.Division(),
        create_unit_values(200, 501).cumsum(),
        fo.envy_free(),
        objective=fo.total_value,
    ),
    "MAX_ROOMS": lambda: solve_spec(
        fo.Division(rent=1000),
        create_unit_values(1001, 1001).cumsum(),
        fo.envy_free(),
        objective=fo.utility.min(),
    ),
    "MAX_POOL": lambda: solve_spec(
        fo.Selection(1), create_people(size_limits.MAX_POOL + 1), objective=fo.chance.min()
    ),
    "MAX_LOTTERY_SEATS": lambda: solve_spec(
        fo.Selection(5001), create_people(20_000), objective=fo.chance.min()
    ),
    "MAX_FOLDS": lambda: fo.compare(
        fo.Spec(SCORED, maximize=fo.accuracy),
        create_people(400),
        by="group",
        folds=size_limits.MAX_FOLDS + 1,
    ),
    "MAX_RESAMPLES": lambda: run_diagnosis(resamples=size_limits.MAX_RESAMPLES + 1),
    "MAX_CLUSTERS": lambda: run_diagnosis(clusters=size_limits.MAX_CLUSTERS + 1),
    "MAX_AUDITED_GROUPS": lambda: fo.audit(create_people(4004, 1001), "label", by="group"),
    "MAX_AUDITED_CELLS": lambda: fo.audit(
        create_people(1001, 100, stratum=range(1001)), "label", by="group", given="stratum"
    ),
    "MAX_BUNDLES": lambda: fo.bundles(create_single_slot(6), create_people(4)),
    "MAX_WEIGHTED_TASKS": lambda: fo.compete(
        tasks := dict.fromkeys(create_names(size_limits.MAX_WEIGHTED_TASKS), "score"),
        create_people(4),
        weights=tasks,
    ),
    "MAX_COUNTS": solve_many_counts,
    "MAX_SAVED_BYTES": load_oversized_file,
    "MAX_MODEL_BYTES": decode_oversized_models,
    "MAX_ADJUSTMENT_COLUMNS": lambda: fo.Classification(
        "score", adjust_by=[f"x{index}" for index in range(201)]
    ),
    "MAX_UNITS": lambda: fo.Division(units={"chair": 100_001}),
    "MAX_PAIRS": lambda: fo.solve(
        fo.Spec(fo.Assignment("agent", "item", value="value"), maximize=fo.total_value),
        pd.DataFrame({"agent": np.arange(5_000_001), "item": 0, "value": 1}),
    ),
    "MAX_POSITION_PROBABILITIES": lambda: fo.solve(*create_ranking_case(10_001)).probabilities,
    "MAX_EXPORTED_POSITIONS": lambda: fo.to_pyomo(*create_ranking_case(2300)),
    "MAX_WORKBOOK_BYTES": read_oversized_workbook,
    "MAX_SHEET_CELLS": read_oversized_sheet,
}
LIMITS = {name: limit for name, limit in vars(size_limits).items() if name.startswith("MAX_")}
FALLBACK_LIMITS = ["MAX_CONTRASTED_GROUPS"]  # a larger input gets another method, not an error
EXPECTED_MESSAGES = {
    "MAX_PATTERN_SUMS": "too many subgroups",
    "MAX_AUDITED_GROUPS": "1,001 groups are too many",
    "MAX_AUDITED_CELLS": "1,001 strata are too many",
    "MAX_COUNTS": "over 1,000 rows",
    "MAX_SAVED_BYTES": "over 500 MB",
    "MAX_MODEL_BYTES": "over 8 GB",
}


@pytest.fixture(scope="module")
def error_messages(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("caps memory with RLIMIT_AS")
    # Each thread reserves address space, so their number must not depend on the machine.
    one_thread = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MALLOC_ARENA_MAX"], "1")
    child = subprocess.run(
        [
            sys.executable,
            "-m",
            "tests.integration.test_size_limits",
            tmp_path_factory.mktemp("sizes"),
        ],
        capture_output=True,
        text=True,
        cwd=ROOT_DIRECTORY,
        env=os.environ | one_thread,
        timeout=300,
    )
    assert child.returncode == 0, child.stdout + child.stderr
    return dict(map(json.loads, child.stdout.splitlines()))


@pytest.mark.xdist_group("sizes")
@pytest.mark.parametrize("name", [name for name in LIMITS if name not in FALLBACK_LIMITS])
def test_input_past_a_limit_is_rejected(name, error_messages):
    assert EXPECTED_MESSAGES.get(name, f"{LIMITS[name]:,}") in error_messages[name]


def test_docs_state_every_limit():
    page = (ROOT_DIRECTORY / "docs" / "limits.md").read_text(encoding="utf-8")
    stated = [line.split("|")[2].strip() for line in page.splitlines() if line.startswith("| ")]
    limits = [*LIMITS.values(), xlsx_writer.MAX_SHEET_ROWS, xlsx_writer.MAX_CELL_CHARACTERS]
    expected = Counter(f"{limit:,}" for limit in limits)
    assert Counter(stated[1:]) >= expected  # a limit may apply to several things
    assert set(stated[1:]) == set(expected)


if __name__ == "__main__":
    import resource

    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    os.chdir(sys.argv[1])
    for name, case in CASES.items():
        try:
            case()
        except ValueError as error:
            print(json.dumps([name, str(error)]), flush=True)
