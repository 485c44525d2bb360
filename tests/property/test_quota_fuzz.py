"""A corrupted quota table gives exactly its stated quotas or a clear error."""

import csv
import io
import json
import os
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fairopt as fo
from fairopt.cli.main import main
from fairopt.decisions.selection.quota_reader import read_quotas
from tests.support.sampling import choose_option

ROUNDS = int(os.environ.get("FAIROPT_FUZZ_ROUNDS", "150"))
HEADER = ["column", "value", "min", "max"]
ROWS = [["sex", "f", 2, 2], ["sex", "m", 1, 3], ["area", "süd", 1, 1], ["area", "north", 0, 12]]
POOL = pd.DataFrame({"id": range(12), "sex": list("fmm") * 4, "area": ["süd", "north"] * 6})
LONG = "9" * (
    15 if pd.__version__.startswith("2.") else 30
)  # pandas 2 parses long decimals inexactly
TEXTS = ["", " ", "x", "-1", "1.5", "2.0", " 1 ", "1e0", "1e400", "nan", "inf", LONG, "½", "٣"]
TEXTS += ["50%", "1-2", "#", "#sex", "total", "NA", "F", "sex", "id", "min", "=1+1", "a\nb", '"']
OBJECTS = [None, pd.NA, pd.NaT, np.nan, np.inf, -1, 0, 1.5, True, 10**400, 2**63, 1j, b"f"]
OBJECTS += [[], [1, 2], ("f",), {"f"}, {}, Decimal(1), pd.Timestamp(0), np.array([1, 2])]
BYTES = [*(bytes([b]) for b in b'\0\n\r\t "#,;|.-019x\x1a\x85\xff'), b"\xef\xbb\xbf", b"\n\n"]


def corrupt_cells(odd, rng):
    rows = [list(row) for row in ROWS]
    for _ in range(rng.integers(1, 3)):
        choose_option(rng, rows)[rng.integers(4)] = choose_option(rng, odd)
    return rows


def encode_csv(rows):
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def corrupt_bytes(content, rng):
    for _ in range(rng.integers(1, 4)):
        at = rng.integers(len(content))
        new = choose_option(
            rng, [b"", choose_option(rng, BYTES), choose_option(rng, BYTES), rng.bytes(1)]
        )
        content = content[:at] + new + content[at + rng.integers(2) :]
    return content


def format_quota(name, value, minimum, maximum):
    return str(fo.always(fo.count().where({name: [value]}).between(minimum, maximum)))


@pytest.mark.filterwarnings("error")
def test_corrupted_cells_in_a_frame():
    rng, read = np.random.default_rng(0), 0
    for _ in range(2 * ROUNDS):
        rows = corrupt_cells(TEXTS + OBJECTS, rng)
        try:
            quotas = fo.quotas(pd.DataFrame(rows, columns=HEADER, dtype=object))
        except fo.DataError, fo.SpecError:
            continue
        read += 1
        expected = [
            format_quota(c, v, int(float(low)), int(float(high))) for c, v, low, high in rows
        ]
        assert list(map(str, quotas.values())) == expected
    assert 0 < read < 2 * ROUNDS


def test_corrupted_bytes_never_drop_or_change_an_intact_quota(tmp_path):
    rng, path, read = np.random.default_rng(0), tmp_path / "quotas.csv", 0
    for _ in range(2 * ROUNDS):
        path.write_bytes(content := corrupt_bytes(encode_csv([HEADER, *ROWS]), rng))
        try:
            table = read_quotas(path)
            quotas = fo.quotas(table)
        except fo.DataError:
            continue
        read += 1
        lines = content.splitlines()
        assert len(quotas) == sum(line.count(b",") >= 3 for line in lines) - 1, content
        for row in ROWS:
            if (line := encode_csv([row]).strip()) in lines and line.isascii():
                assert row in table.to_numpy().tolist(), content
    assert 0 < read < 2 * ROUNDS


def test_command_meets_the_stated_quotas_or_reports_an_error(tmp_path):
    rng, path, codes = np.random.default_rng(0), tmp_path / "quotas.csv", set()
    POOL.to_csv(pool := tmp_path / "pool.csv", index=False)
    probabilities = tmp_path / "chances.csv"
    command = ["select", pool, "--size=4", "--id=id", "--quotas", path, "--chances", probabilities]
    for turn in range(ROUNDS // 2):
        content = encode_csv([HEADER, *(corrupt_cells(TEXTS, rng) if turn % 2 else ROWS)])
        path.write_bytes(content := content if turn % 2 else corrupt_bytes(content, rng))
        result = CliRunner().invoke(main, [*map(str, command), "--json"], catch_exceptions=False)
        codes.add(result.exit_code)
        if result.exit_code:
            assert "\nError: " in f"\n{result.stderr}", content
            continue
        assert json.loads(result.stdout)
        probability = pd.read_csv(probabilities)["chance"]
        for name, value, minimum, maximum in ROWS:
            if encode_csv([[name, value, minimum, maximum]]).strip() in content.splitlines():
                assert minimum - 1e-6 <= probability[POOL[name] == value].sum() <= maximum + 1e-6, (
                    content
                )
    assert {0, 2} <= codes <= {0, 2, 3}


@pytest.mark.parametrize(
    "lines",
    [
        [HEADER, *ROWS[:2], HEADER, *ROWS[2:]],
        [[*row, ""] for row in [HEADER, *ROWS[:2]]]
        + [[*row, "note"] for row in [HEADER, *ROWS[2:]]],
        [ROWS[0], HEADER, *ROWS[1:]],
    ],
    ids=["joined files", "a wider second header", "sorted with its header"],
)
def test_quotas_above_a_header_are_not_parsed_as_a_title(lines, tmp_path):
    (path := tmp_path / "quotas.csv").write_bytes(encode_csv(lines))
    with pytest.raises(fo.DataError, match="line"):
        read_quotas(path)
