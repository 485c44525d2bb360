"""A fair representation: each person gets one of a few codes, distributed alike in every group.

The codes are the tasks of a single slot, and a code's value to a person is minus its squared
distance. Whatever is later decided from the codes alone then has demographic parity, and must pay
the joint error that `fo.limits` gives.
"""

import numpy as np
import pandas as pd
from scipy.cluster.vq import kmeans2
from scipy.spatial.distance import cdist

import fairopt as fo

rng = np.random.default_rng(0)
people = pd.DataFrame({"group": rng.choice(["a", "b"], 2000)})
features = rng.normal(size=(len(people), 2)) + np.outer(people["group"] == "a", [1.0, 0.4])
people["label"] = features.sum(axis=1) + rng.normal(0, 0.5, len(people)) > 1

codes = [f"code {number}" for number in range(6)]
centres = kmeans2(features, len(codes), minit="++", seed=0)[0]
people[codes] = -cdist(features, centres, "sqeuclidean")
encoder = fo.SingleSlot({code: code for code in codes}, uses=["group"])
least_distortion = fo.Spec(encoder, maximize=fo.total_value, require=[fo.rate(codes) >= 1])

print("allowed gap per code   distortion   classifier's gap   joint error   its limit")
for within in (1, 0.05, 0):
    spec = least_distortion.requiring(fo.demographic_parity("group", within=within))
    encoding = fo.solve(spec, people)
    # A row for each person and code, weighted by its probability, gives exact expectations.
    coded = people[["group", "label"]].join(encoding.probabilities[codes])
    coded = coded.melt(["group", "label"], var_name="code", value_name="probability").assign(
        score=0
    )

    # With a constant score, the classifier reads the code and nothing else.
    classifier = fo.Spec(fo.Classification("score", "label", uses=["code"]), maximize=fo.accuracy)
    trained = fo.solve(classifier, coded, count="probability")
    gap = trained.measure(fo.selection_rate.by("group").gap(), coded)
    joint_error = trained.measure(fo.error_rate.by("group").sum(), coded)
    limits = fo.limits(coded, label="label", by="group", representation="code", count="probability")
    print(
        f"{within:20.2f}{-encoding.objective / len(people):13.3f}{gap:19.3f}{joint_error:14.3f}"
        f"{limits.loc['total variation', 'joint_error']:12.3f}"
    )
print(f"\nWith the same distribution of codes in both groups:\n{limits.round(3)}")
