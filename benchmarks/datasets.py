"""Readers for the real data in ../shared/data, for the benchmarks and the tests."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import fairopt as fo

DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"
REVIEWS_PER_PAPER, PAPERS_PER_REVIEWER = 3, 10


def read_bids(path: Path) -> pd.DataFrame:
    """Read a reviewer-by-paper matrix: 3 for yes, 2 for maybe, 1 otherwise, NaN for a conflict."""
    bids = np.array(json.loads(path.read_text())["bids"])
    return pd.DataFrame(np.select([bids < 0, bids == 0, bids == 1], [np.nan, 3, 2], 1))


def build_reviewing_spec(bids: pd.DataFrame, randomize: bool) -> fo.Spec:
    reviewers, papers = np.nonzero(bids.isna().to_numpy())
    conflicts = list(zip(reviewers.tolist(), papers.tolist(), strict=True))
    decision = fo.Division(PAPERS_PER_REVIEWER, copies=REVIEWS_PER_PAPER, forbidden=conflicts)
    return fo.Spec(decision, maximize=fo.total_value, randomize=randomize)


@dataclass(frozen=True)
class Pool:
    """A sortition instance. Each quota is (column, value, minimum, maximum)."""

    people: pd.DataFrame
    quotas: list[tuple[str, str, int, int]]
    size: int

    def build_leximin_spec(self) -> fo.Spec:
        require = [
            fo.always(fo.count().where({column: value}).between(minimum, maximum))
            for column, value, minimum, maximum in self.quotas
        ]
        return fo.Spec(fo.Selection(self.size), maximize=fo.leximin(fo.chance), require=require)


def read_pool(directory: Path) -> Pool:
    """Read an instance from `directory`, whose name ends with the panel size."""
    quotas = pd.read_csv(directory / "categories.csv").itertuples(index=False, name=None)
    size = int(directory.name.rpartition("_")[2])
    return Pool(pd.read_csv(directory / "respondents.csv"), list(quotas), size)


def read_law_school(directory: Path = DATA_DIRECTORY) -> pd.DataFrame:
    """Read complete rows: numeric features, `group` (is white) and `target` (GPA / 4)."""
    students = pd.read_csv(directory / "lawschool" / "lawschool.csv.gz").dropna()
    features = students.drop(columns=["race", "ugpa"])
    return _build_numeric_table(features, students["race"] == 7, students["ugpa"] / 4)


def read_communities(directory: Path = DATA_DIRECTORY) -> pd.DataFrame:
    """Read complete columns, `group` (white is the largest race) and `target` (crime rate)."""
    communities = pd.read_csv(directory / "communities" / "communities.csv.gz").dropna(
        axis="columns"
    )
    races = communities[["racePctWhite", "racepctblack", "racePctAsian", "racePctHisp"]]
    target = communities.pop("ViolentCrimesPerPop")
    return _build_numeric_table(communities, races.idxmax(axis="columns") == "racePctWhite", target)


def read_adult(directory: Path = DATA_DIRECTORY, part: str = "data") -> pd.DataFrame:
    """Read complete rows of `part`: features, `group` (is male) and `target` (income > 50K)."""
    names = ["age", "employer", "sampling weight", "education", "years of education", "marriage"]
    names += ["occupation", "household role", "race", "sex", "capital gain", "capital loss"]
    names += ["hours", "country", "income"]
    path = directory / "adult" / f"adult.{part}.gz"
    people = pd.read_csv(
        path, names=names, skipinitialspace=True, na_values="?", comment="|"
    ).dropna()
    features = people.drop(columns=["sampling weight", "education", "country", "sex", "income"])
    return _build_numeric_table(
        features, people["sex"] == "Male", people["income"].str.startswith(">")
    )


def read_compas(directory: Path = DATA_DIRECTORY) -> pd.DataFrame:
    """Read features, `group` (is African-American) and `target` (recidivism in two years)."""
    people = pd.read_csv(directory / "compas" / "compas.csv")
    features = people.filter(regex="^(sex|age|c_charge_degree|.*_count)$")
    group = people["race"] == "African-American"
    return _build_numeric_table(features, group, people["two_year_recid"])


def _build_numeric_table(
    features: pd.DataFrame, group: pd.Series, target: pd.Series
) -> pd.DataFrame:
    numbers = pd.get_dummies(features, drop_first=True).astype(float)
    return pd.concat(
        [numbers, group.astype(int).rename("group"), target.astype(float).rename("target")],
        axis="columns",
    )
