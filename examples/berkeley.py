"""Conditional parity: the 1973 graduate admissions at Berkeley.

Men were admitted more often than women overall, yet women led in four of the six departments: they
applied more often to the departments that admit few. So it matters which parity is asked for. This
finds the fewest decisions that must change to reach each, with the number of admissions fixed.

The counts are from Bickel, Hammel and O'Connell (1975), as R's `UCBAdmissions` gives them.
"""

import pandas as pd

import fairopt as fo

ADMITTED_AND_REJECTED = {
    "A": {"men": (512, 313), "women": (89, 19)},
    "B": {"men": (353, 207), "women": (17, 8)},
    "C": {"men": (120, 205), "women": (202, 391)},
    "D": {"men": (138, 279), "women": (131, 244)},
    "E": {"men": (53, 138), "women": (94, 299)},
    "F": {"men": (22, 351), "women": (24, 317)},
}
applicants = pd.DataFrame(
    {"department": department, "gender": gender, "admitted": admitted, "people": people}
    for department, genders in ADMITTED_AND_REJECTED.items()
    for gender, counts in genders.items()
    for admitted, people in zip((1, 0), counts, strict=True)
)
applicant_count = applicants["people"].sum()
admission_count = applicants["people"] @ applicants["admitted"]

# The past decision is both the score and the label, so an "error" is a decision that changes.
decision = fo.Classification(score="admitted", label="admitted", uses=["department", "gender"])
definitions = {
    "As it happened": [],
    "Parity in each department": [fo.conditional_parity(by="gender", given="department")],
    "Parity overall": [fo.demographic_parity(by="gender")],
}

for title, parity in definitions.items():
    same_admission_rate = fo.selection_rate.equals(admission_count / applicant_count)
    spec = fo.Spec(decision, minimize=fo.error_rate, require=[same_admission_rate, *parity])
    solution = fo.solve(spec, applicants, count="people")

    outcome = applicants.assign(expected=solution.probabilities[1] * applicants["people"])
    totals = outcome.pivot_table(
        ["expected", "people"], "gender", "department", aggfunc="sum", margins=True
    )
    print(
        f"{title}: {solution.objective * applicant_count:.0f} of {applicant_count} decisions change"
    )
    print(
        (totals["expected"] / totals["people"]).to_string(float_format="{:.1%}".format), end="\n\n"
    )
