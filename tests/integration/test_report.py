"""The HTML report contains the result's values, is self-contained and escapes user text."""

import json
import sys
from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fairopt as fo
from fairopt.cli.main import main
from fairopt.reporting.descriptions import describe_requirement
from tests.support.paths import EXAMPLES_DIRECTORY

HOSTILE = '"><script>alert(1)</script>{{ 7 * 7 }}'
COMPAS = [
    EXAMPLES_DIRECTORY / "compas_counts.csv",
    "--label",
    "two_year_recid",
    "--count",
    "people",
]
COMMANDS = {
    "compare": [*COMPAS, "--by", "sex", "--score", "decile_score", "--folds", 2],
    "audit": [*COMPAS, "--by", "race", "--decision", "decile_score", "--threshold", 5],
    "divide": [EXAMPLES_DIRECTORY / "estate.csv", "--require", "envy-free", "--seed", 7],
    "select": [EXAMPLES_DIRECTORY / "pool.csv", "--size", 12, "--id", "id", "--seed", 7],
}


def run_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


class PageParser(HTMLParser):
    """Builds an ElementTree in which each element's `text` includes that of its descendants."""

    def __init__(self):
        super().__init__()
        self.open_elements = [ElementTree.Element("document")]

    def handle_starttag(self, tag, attrs):
        element = ElementTree.SubElement(self.open_elements[-1], tag, dict(attrs))
        element.text = ""
        if tag not in ("br", "img", "meta"):
            self.open_elements.append(element)

    def handle_endtag(self, tag):
        assert self.open_elements.pop().tag == tag

    def handle_data(self, data):
        for element in self.open_elements:
            element.text = (element.text or "") + data


def read_report(path):
    """Parse the report, and assert that it has no scripts or external resources."""
    parser = PageParser()
    parser.feed(path.read_text(encoding="utf-8"))
    (page,) = parser.open_elements
    assert not {part.tag for part in page.iter()} & {"script", "link", "iframe", "object", "a"}
    (image,) = page.findall(".//*[@src]")
    assert set(image.attrib) == {"src", "alt"}
    figure = ElementTree.fromstring(
        b64decode(image.get("src").removeprefix("data:image/svg+xml;base64,"))
    )
    assert not [part for part in figure.iter() if part.tag.endswith("script")]
    assert {"What was examined", "Figures", "Limits of this analysis"} <= {
        heading.text for heading in page.iter("h2")
    }
    return page


def get_table_cells(page, caption):
    """Return the cells by row and column, from all the parts of a table that is split to fit."""
    cells = {}
    for table in page.iter("table"):
        if table.find("caption").text.startswith(caption):
            headings, *rows = ([c.text.strip() for c in row] for row in table.iter("tr"))
            for name, *values in rows:
                cells.setdefault(name, {}).update(zip(headings[1:], values, strict=True))
    assert cells
    return cells


def get_definition_list(page):
    return {dt.text: dd.text for dt, dd in zip(page.iter("dt"), page.iter("dd"), strict=True)}


def run_with_report(command, tmp_path):
    result = run_command(command, *COMMANDS[command], "--json", "--report", tmp_path / "out.html")
    assert result.exit_code == 0, result.output
    assert [path.name for path in tmp_path.iterdir()] == ["out.html"]
    return json.loads(result.stdout), read_report(tmp_path / "out.html")


def test_compare_reports_group_aware_and_group_blind_rules(tmp_path):
    document, page = run_with_report("compare", tmp_path)
    assert "7,214 people in 'compas_counts.csv'" in page.text
    for key, side in (("group_aware", "Score and group"), ("group_blind", "Score only")):
        optima, gaps = (
            get_table_cells(page, f"{side}: the best"),
            get_table_cells(page, f"{side}: gaps"),
        )
        for name, row in document[key]["definitions"].items():
            assert optima[name]["accuracy"] == f"{row['objective']:.4f}"
            assert optima[name]["held out"].startswith(f"{row['held_out']:.4f} ")
            assert gaps[name] == {
                each: f"{gap:z.3f} {row['held_out_gaps'][each]:z.3f}"
                for each, gap in row["gaps"].items()
            }
            assert set(row["gaps"]) <= set(get_definition_list(page))


def test_audit_reports_each_gap_with_its_interval_and_meaning(tmp_path):
    document, page = run_with_report("audit", tmp_path)
    shown = get_table_cells(page, "By definition")
    assert set(shown) == set(document["gaps"]) <= set(get_definition_list(page))
    gap = document["gaps"]["equalized odds"]
    assert shown["equalized odds"]["gap"] == "{gap:.3f} [{low:.3f}, {high:.3f}]".format(**gap)
    assert f"{document['four_fifths']['ratio']:.3f}" in page.find(".//*[@class='finding']").text


def test_divide_reports_the_allocation_that_the_seed_draws(tmp_path):
    document, page = run_with_report("divide", tmp_path)
    shown = get_table_cells(page, "Seed 7 draws")
    for agent, bundle in document["allocation"].items():
        assert shown[agent]["gets"] == ("; ".join(bundle["items"]) or "nothing")
        assert float(shown[agent]["worth to them"]) == bundle["value"]


def test_select_reports_the_panel(tmp_path):
    document, page = run_with_report("select", tmp_path)
    assert "; ".join(document["panel"]) in page.text


@pytest.fixture
def people():
    rng = np.random.default_rng(0)
    score = rng.random(400)
    groups = rng.choice([HOSTILE, "$x$", "東京\x07"], 400)
    return pd.DataFrame({HOSTILE: groups, "score": score, "label": rng.random(400) < score})


def create_spec(**require):
    decision = fo.Classification("score", "label", uses=[HOSTILE])
    return fo.Spec(decision, maximize=fo.accuracy, require=require)


def test_rule_is_reported_with_its_margins_and_groups(people, tmp_path):
    solution = fo.solve(create_spec(odds=fo.equalized_odds(HOSTILE, within=0.05)), people)
    fo.write_report(solution, tmp_path / "out.html")
    page = read_report(tmp_path / "out.html")
    row, odds = get_table_cells(page, "Each requirement")["odds"], solution.requirements.loc["odds"]
    assert (row["limit"], row["met"]) == ("at most 0.05", "only on average")
    assert float(row["on new people"].removeprefix("± ")) == pytest.approx(odds["drift"], rel=0.05)
    rates = solution.probabilities[True].groupby(people[HOSTILE]).mean()
    shown = [float(row["selection rate"]) for row in get_table_cells(page, "By ").values()]
    assert shown == pytest.approx(rates.tolist(), abs=5e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "result",
    [
        lambda people: fo.solve(create_spec(**{HOSTILE: fo.demographic_parity(HOSTILE)}), people),
        lambda people: fo.compare(create_spec(), people, {HOSTILE: fo.demographic_parity(HOSTILE)}),
        lambda people: fo.audit(people, "score", "label", by=HOSTILE, threshold=0.5),
        lambda _: fo.solve(
            fo.Spec(fo.Division(), maximize=fo.total_value), {HOSTILE: {HOSTILE: 1}}
        ),
    ],
)
def test_user_text_is_escaped(result, people, tmp_path):
    fo.write_report(result(people), tmp_path / "out.html", source=HOSTILE)
    text = read_report(tmp_path / "out.html").text
    assert HOSTILE in text
    assert "\x07" not in text


@pytest.mark.parametrize(
    ("requirement", "words"),
    [
        (fo.demographic_parity("sex"), "selected is the same in every group by 'sex'."),
        (fo.demographic_parity("sex", ratio=0.8), "at least 0.8 times the highest group's."),
        (fo.equal_opportunity("sex", within=0.1), "at most 0.1 between any two groups by 'sex'."),
        (fo.conditional_parity("sex", "job"), "Among people alike in 'job', the share"),
        (fo.count().where(sex="F").between(2, 3), "whose 'sex' is 'F' is from 2 to 3."),
        (fo.selection_rate >= 0, "is at least 0."),
        (fo.envy_free(up_to="one"), "In every draw, an agent's envy"),
    ],
)
def test_requirement_description(requirement, words):
    assert words in describe_requirement(requirement)


@pytest.mark.parametrize("command", COMMANDS)
def test_missing_extra_is_rejected_before_solving(command, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    for name in ("solve", "compare", "audit"):
        monkeypatch.setattr(fo, name, lambda *_, **__: pytest.fail("it began to solve"))
    result = run_command(command, *COMMANDS[command], "--report", tmp_path / "out.html")
    assert result.exit_code == 2
    assert 'pip install ".[plot]"' in result.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_report_never_replaces_the_input(command, tmp_path):
    source, *options = COMMANDS[command]
    (copy := tmp_path / "in.csv").write_bytes(source.read_bytes())
    result = run_command(command, copy, *options, "--report", copy)
    assert (result.exit_code, copy.read_bytes()) == (2, source.read_bytes())


def test_failure_leaves_the_old_page(people, tmp_path, monkeypatch):
    (path := tmp_path / "out.html").write_text("old")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(fo.SpecError, match="need matplotlib"):
        fo.write_report(fo.solve(create_spec(), people), path)
    with pytest.raises(fo.SpecError, match="not a DataFrame"):
        fo.write_report(people, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
