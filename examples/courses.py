"""Students bid points for courses with few seats. The bids are generated.

Each student takes two or three courses, never two at the same hour and never one already passed.
"""

import numpy as np
import pandas as pd

import fairopt as fo

seats = {"algebra": 6, "biology": 5, "chemistry": 6, "drama": 3, "economics": 4, "french": 8}
students = [f"student {number}" for number in range(1, 13)]
appeal = 12 / np.array(list(seats.values()))
points = np.random.default_rng(1).dirichlet(appeal, len(students)) * 100
bids = pd.DataFrame(points.round(), index=students, columns=list(seats))

term = fo.Division(
    capacity=(2, 3),
    copies=seats,
    leftovers=True,
    clashes=[("algebra", "drama"), ("biology", "economics")],
    forbidden={"student 1": ["drama"], "student 2": ["algebra", "french"]},
)

for title, objective in {"most points": fo.total_value, "maximin": fo.utility.min()}.items():
    solution = fo.solve(fo.Spec(term, maximize=objective), bids)
    expected = solution.measure(fo.utility, bids)
    print(f"{title}: {expected.sum():.0f} points in all, {expected.min():.1f} for the worst off")

print("\nThe maximin timetable that seed 7 draws:")
for student, courses in solution.draw(seed=7).iterrows():
    print(f"  {student}: {', '.join(courses.index[courses > 0])}")
