"""The active set: (row, action) pairs whose score is close to the row's highest score."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairopt._util.arrays import Floats, Ints, find_run_starts, mix_hashes, sum_by
from fairopt.families.prices.smoothed_dual import CandidateActions
from fairopt.families.prices.subproblem import LagrangianSubproblem
from fairopt.solvers.program import ScaledProgram


@dataclass(frozen=True, eq=False)
class ActiveSet:
    """Row `rows[k]` may switch to `actions[k]`, which is candidate `candidate_indices[k]`."""

    rows: Ints
    actions: Ints
    candidate_indices: Ints
    candidates: CandidateActions

    def get_block_rows(self, blocks: Ints) -> Ints:
        """Return the rows, with repeats, that were merged into `blocks`."""
        return self.rows[np.isin(self.candidates.blocks[self.candidate_indices], blocks)]


def find_near_ties(
    subproblem: LagrangianSubproblem,
    linking_duals: Floats,
    best_actions: Ints,
    rows: Ints,
    max_margin: float,
) -> tuple[Ints, Ints]:
    """Return the (row, action) pairs that score within `max_margin` of the row's best action."""
    offsets = subproblem.compute_offsets(linking_duals)
    scores = subproblem.row_features.take_rows(rows).compute_scores(offsets)
    is_near = np.isfinite(scores) & (scores >= scores.max(axis=0) - max_margin)
    is_near[best_actions[rows], np.arange(len(rows))] = False
    indices, actions = np.nonzero(is_near.T)
    return rows[indices], actions


def build_active_set(
    subproblem: LagrangianSubproblem,
    scaled: ScaledProgram,
    best_actions: Ints,
    rows: Ints,
    actions: Ints,
    weights: Floats,
) -> ActiveSet:
    """Merge into one block the rows whose switches to `actions` have equal coefficients."""
    coefficients = subproblem.compute_switch_coefficients(
        rows, best_actions[rows], actions, np.ones(len(rows))
    )
    is_first = find_run_starts(rows)
    run_starts, run_indices = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    # A random projection onto the variables that the program uses identifies equal coefficients.
    matrix = scaled.matrix
    is_used = (matrix.cost != 0) | (sum_by(matrix.rows.indices, None, len(matrix.cost)) > 0)
    direction = np.random.Generator(np.random.PCG64(0)).random(len(is_used)) * is_used
    projections = coefficients @ (direction / scaled.variable_unit)[subproblem.linking_variables]
    # Without the + 1, a switch to action 0 with zero coefficients would hash to zero.
    hashes = mix_hashes([projections, actions.astype(np.uint64) + 1], len(rows))
    blocks, _ = pd.factorize(np.add.reduceat(hashes, run_starts) if len(rows) else hashes)

    is_representative = blocks > np.maximum.accumulate(np.append(-1, blocks))[:-1]
    kept = np.flatnonzero(is_representative[run_indices])
    candidates = CandidateActions(
        blocks[run_indices[kept]],
        coefficients if len(kept) == len(rows) else coefficients[kept],
        sum_by(blocks, weights[rows[run_starts]], int(is_representative.sum())),
    )
    ranks = np.arange(len(rows)) - run_starts[run_indices]
    return ActiveSet(rows, actions, candidates.starts[blocks[run_indices]] + ranks, candidates)
