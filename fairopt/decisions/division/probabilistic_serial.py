"""A lottery that is envy-free in expectation and EF1 in every draw (Aziz, Freeman, Shah, Vaish).

In probabilistic serial, all agents consume their best remaining item at unit speed. Each unit
interval of an agent is a row of a doubly stochastic matrix. In every permutation of its Birkhoff
decomposition, an agent prefers its item of one interval to any agent's item of the next.
"""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment

from fairopt._util.arrays import Floats, Ints

_MASS_TOLERANCE = 1e-13


def generate_serial_draws(values: Floats) -> Iterator[tuple[float, Ints]]:
    """Yield each draw's probability and the owner of each item, for only goods or only chores."""
    agent_count, item_count = values.shape
    # Dummy items of value 0 make the number of items a multiple of the number of agents.
    matrix = _compute_consumption(np.pad(values, ((0, 0), (0, -item_count % agent_count))))
    items = np.arange(len(matrix))
    while True:
        # The maximum product keeps the smallest entry large, which shortens the decomposition.
        costs = -np.log(matrix, out=np.full_like(matrix, -1e9), where=matrix > _MASS_TOLERANCE)
        rows = linear_sum_assignment(costs.T)[1]
        weight = matrix[rows, items].min()
        if weight <= _MASS_TOLERANCE:
            return
        matrix[rows, items] -= weight
        yield float(weight), rows[:item_count] % agent_count


def _compute_consumption(values: Floats) -> Floats:
    """Return the amount of each item that each agent consumes, a row per interval and agent."""
    agent_count, item_count = values.shape
    agents, supply = np.arange(agent_count), np.ones(item_count)
    consumption = np.zeros((item_count // agent_count, agent_count, item_count))
    for interval in consumption:
        remaining_time = 1.0
        while remaining_time > _MASS_TOLERANCE and (supply > _MASS_TOLERANCE).any():
            choices = np.where(supply > _MASS_TOLERANCE, values, -np.inf).argmax(axis=1)
            speeds = np.bincount(choices, minlength=item_count)
            duration = min(remaining_time, (supply[choices] / speeds[choices]).min())
            interval[agents, choices] += duration
            supply -= duration * speeds
            remaining_time -= duration
    return consumption.reshape(item_count, item_count)
