"""Three flatmates share a rent of 2,400, so that nobody would swap room and rent with another.

Among such splits, this takes the one that is best for whoever gains least.
"""

import fairopt as fo

valuations = {
    "Ada": {"attic": 700, "garden room": 1100, "box room": 600},
    "Ben": {"attic": 900, "garden room": 1000, "box room": 500},
    "Cleo": {"attic": 800, "garden room": 850, "box room": 750},
}

for title, budgets in {"No budgets": None, "Ada can pay 940 at most": {"Ada": 940}}.items():
    flat = fo.Division(rent=2400, budgets=budgets)
    solution = fo.solve(
        fo.Spec(flat, maximize=fo.utility.min(), require=[fo.envy_free()]), valuations
    )
    print(f"{title}:")
    for name, room in solution.probabilities.idxmax(axis=1).items():
        print(f"  {name} takes the {room} for {solution.payments[name]:.2f}")
