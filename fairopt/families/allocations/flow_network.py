"""Builds the flow network of a program that also keeps the optima of earlier objectives."""

from dataclasses import replace

import numpy as np

from fairopt.compiler.welfare_floor import FLOOR_PREFIX
from fairopt.solvers.laminar_flow import LaminarNetwork, build_laminar_network
from fairopt.solvers.program import Program, StandardForm, Status

_OPTIMUM_TOLERANCE = 1e-6


def build_flow_network(program: Program, form: StandardForm) -> LaminarNetwork | None:
    """Return a network with the feasible set of `program`, whose standard form is `form`, or None.

    A row that keeps an earlier optimum is rarely laminar. If its bound is the optimum over the
    other rows, it is equivalent to restricting their network to the optimal face.
    """
    is_floor = np.zeros(program.row_count, dtype=bool)
    for block in program.row_blocks:
        is_floor[block.span] = block.name.startswith(FLOOR_PREFIX)
    if not is_floor.any():
        return build_laminar_network(form)
    lower, upper = form.row_lower, form.row_upper
    network = build_laminar_network(
        replace(
            form, rows=form.rows[~is_floor], row_lower=lower[~is_floor], row_upper=upper[~is_floor]
        )
    )
    flows = None
    for row in np.flatnonzero(is_floor):
        sign, bound = (1, lower[row]) if np.isinf(upper[row]) else (-1, -upper[row])
        gains = sign * form.rows[[row]].toarray()[0]
        if network is None or (gains % 1).any() or np.isfinite([lower[row], upper[row]]).all():
            return None
        if isinstance(optimum := network.solve_stage(gains, flows), Status):
            return None
        flows, reduced_gains = optimum
        network = network.fix_arcs(flows, reduced_gains != 0)
        if abs(gains @ flows[: len(gains)] - bound) > _OPTIMUM_TOLERANCE:
            return None
    return network
