"""Clusters that are independent of a nuisance variable.

Samples differ by species, and more by the laboratory that measured them, so k-means finds the
laboratories. With parity by laboratory required in its assignment step, it finds the species.
"""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

import fairopt as fo

CLUSTERS, MAX_ITERATIONS = ["first", "second"], 20

rng = np.random.default_rng(0)
samples = pd.DataFrame(rng.integers(2, size=(600, 2)), columns=["laboratory", "species"])
points = rng.normal(samples * [6, 3], 0.6)
nearest = fo.Spec(
    fo.SingleSlot({name: name for name in CLUSTERS}, uses=["laboratory"]),
    maximize=fo.total_value,
    require=[fo.rate(CLUSTERS) >= 1],
)


def run_k_means(assignment: fo.Spec) -> fo.Solution:
    """Alternate optimal assignment and centre updates, which converges to a local optimum."""
    centres = points[[points[:, 0].argmin(), points[:, 0].argmax()]]
    for _ in range(MAX_ITERATIONS):
        closeness = pd.DataFrame(-cdist(points, centres, "sqeuclidean"), columns=CLUSTERS)
        solution = fo.solve(assignment, samples.join(closeness))
        probabilities, previous_centres = solution.probabilities[CLUSTERS].to_numpy(), centres
        centres = probabilities.T @ points / probabilities.sum(axis=0)[:, None]
        if np.allclose(centres, previous_centres):
            break
    return solution


print("             distortion   nats about the laboratory   nats about the species")
independent = nearest.requiring(fo.demographic_parity(by="laboratory"))
for name, spec in {"k-means": nearest, "independent": independent}.items():
    solution = run_k_means(spec)
    laboratory, species = (
        fo.evaluate(fo.mutual_information(column), samples, solution.probabilities)
        for column in ("laboratory", "species")
    )
    print(f"{name:12}{-solution.objective / len(samples):11.3f}{laboratory:z28.3f}{species:25.3f}")
