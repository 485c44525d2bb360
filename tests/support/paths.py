"""Paths of the repository files that tests read."""

from pathlib import Path

ROOT_DIRECTORY = Path(__file__).resolve().parents[2]
EXAMPLES_DIRECTORY = ROOT_DIRECTORY / "examples"
COMPAS_PATH = EXAMPLES_DIRECTORY / "compas_counts.csv"
