"""A spec for the command: the most accurate use of the COMPAS score with near-equal error rates.

fairopt solve examples/compas_spec.py examples/compas_counts.csv --count people -o rule.json
"""

import fairopt as fo

spec = fo.Spec(
    fo.Classification(score="decile_score", label="two_year_recid", uses="race"),
    maximize=fo.accuracy,
    require=fo.equalized_odds("race", within=0.05),
)

if __name__ == "__main__":
    print(spec)
