"""Detection of legacy encodings in small tables."""

import pytest

from fairopt.io.table_loading import read_table

WESTERN_NAMES = ["Søren Ødegård", "Åsa Öberg", "Niccolò", "Chloé Lefèvre", "Noël", "Muñoz", "Håkon"]
OTHER_NAMES = {
    "cp1251": "Анна Смирнова",
    "koi8-r": "Анна Смирнова",
    "cp1255": "שרה לוי",
    "cp932": "山田太郎さんと佐藤花子さん",
    "gbk": "中国北京市的大学生",
    "utf-16": "Łukasz",
}


@pytest.mark.parametrize("row_count", [4, 40])
@pytest.mark.parametrize(
    ("encoding", "name"), [*(("cp1252", name) for name in WESTERN_NAMES), *OTHER_NAMES.items()]
)
def test_detected_encoding_preserves_names(tmp_path, encoding, name, row_count):
    rows = "".join(f"{index},{name},0.{index},{index % 2}\n" for index in range(row_count))
    path = tmp_path / "people.csv"
    path.write_text(f"id,name,score,label\n{rows}", encoding)
    assert set(read_table(path, ["score"], ["name"])["name"]) == {name}
