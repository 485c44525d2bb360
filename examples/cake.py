"""A cake whose segments three people value differently. Any segment can be cut.

Each person values a segment evenly along its length, so only the fraction that they get matters.
A person's pieces need not be next to each other.
"""

import pandas as pd

import fairopt as fo

values = pd.DataFrame(
    [[60, 10, 20, 10], [50, 30, 10, 10], [40, 20, 10, 30]],
    index=["Ada", "Ben", "Cleo"],
    columns=["chocolate", "lemon", "cherry", "plain"],
)
cake = fo.Division(divisible=list(values.columns))
criteria = {
    "proportional": fo.proportional(),
    "envy-free": fo.envy_free(),
    "equitable": fo.equitable(),
    "exact": fo.exact_division(),
}

for name, criterion in criteria.items():
    spec = fo.Spec(cake, maximize=fo.total_value, require=[criterion], randomize=False)
    solution = fo.solve(spec, values)
    pieces = solution.probabilities.assign(worth=solution.measure(fo.utility, values))
    print(f"The best {name} division is worth {solution.objective:.1f} in all:")
    print(pieces.round(3), end="\n\n")
