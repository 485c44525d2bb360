import pandas as pd
import pytest
from click.testing import CliRunner

import fairopt as fo
from fairopt.cli.main import main
from fairopt.io.table_reader import TableReader
from tests.support.ranking_data import generate_items


@pytest.mark.parametrize("id", [None, "item"])
def test_decide_ranks_queries_that_span_batches(tmp_path, monkeypatch, id):
    monkeypatch.chdir(tmp_path)
    items = generate_items(0, [7, 4] * 20, grade_count=4).assign(text="x" * 500)
    decision = fo.Ranking("relevance", "query", uses="group")
    spec = fo.Spec(decision, maximize=fo.ndcg, require=fo.parity(fo.exposure, "group"))
    rule = fo.solve(spec, items).rule
    rule.save("rule.json")
    items.to_csv("items.csv", index=False)
    assert len(list(TableReader(tmp_path / "items.csv", ["query"]).iterate_batches())) > 1
    arguments = ["decide", "rule.json", "items.csv", "--seed", "3", "--explain", "-o", "o.parquet"]
    result = CliRunner().invoke(main, arguments + ["--id", "item"] * bool(id))
    assert result.output == "Wrote 220 rows to o.parquet: 40 lists.\n"
    output = pd.read_parquet("o.parquet", columns=["decision", "decision_exposure"])
    assert output["decision"].tolist() == rule.rank_items(items, 3, id).tolist()
    assert (
        output["decision_exposure"].tolist() == rule.explain_decisions(items)["exposure"].tolist()
    )
