"""Plot the README's figure: each group's ROC region on COMPAS, and the rule's point in it.

Usage: python examples/roc_regions.py [image.png]
"""

import sys
from pathlib import Path

import pandas as pd

import fairopt as fo

people = pd.read_csv(Path(__file__).with_name("compas_counts.csv"))
spec = fo.Spec(
    fo.Classification(score="decile_score", label="two_year_recid", uses=["race"]),
    maximize=fo.accuracy,
    require=[fo.equalized_odds(by="race", within=0.02), fo.selection_rate <= 0.3],
)
path = sys.argv[1] if len(sys.argv) > 1 else "roc-regions.png"
fo.solve(spec, people, count="people").plot().figure.savefig(path, dpi=80, bbox_inches="tight")
print(f"Wrote {path}.")
