"""Each agent's maximum envy, as constraints of a program and as a direct evaluation.

The envy of i toward j is (w_i / w_j) v_i(P_j) - v_i(P_i), after removing the item that `up_to`
allows. If j has the larger capacity, v_i(P_j) is the value of the best subset that i could hold.
"""

import numpy as np

from fairopt._util.arrays import Bools, Floats, Ints, rank_within
from fairopt.compiler.canonicalization import Compiler
from fairopt.compiler.disjunction import Maximum
from fairopt.errors import SpecError
from fairopt.families.allocations.bundles import BundleTable
from fairopt.solvers.affine import Affine
from fairopt.solvers.program import OrderStatistic, Program


def _list_pairs(
    instance: BundleTable, up_to: str | None, is_one_draw: bool
) -> tuple[Ints, Ints, Bools]:
    """Return all ordered pairs, and whether the second's bundle can exceed the first's capacity."""
    agent, other = np.nonzero(~np.eye(len(instance.agents), dtype=bool))
    max_counts = np.where(instance.is_whole, instance.upper, 0)
    is_valued = (instance.values != 0) & instance.is_whole
    valued_counts = instance.compute_cross_values(is_valued.astype(float), max_counts)
    is_capped = instance.capacity[agent, 1] < np.minimum(
        instance.capacity[other, 1], valued_counts[agent, other]
    )
    if not is_capped.any():
        return agent, other, is_capped
    obstacles = {
        "in expectation. Require it with always() or randomize=False": not is_one_draw,
        'up to any item. Use up_to="one"': up_to == "any",
        "for chores. Give everyone the same capacity": (
            instance.values[agent[is_capped]] < 0
        ).any(),
    }
    for obstacle in filter(obstacles.get, obstacles):
        raise SpecError(
            "where one agent can hold more than another, envy is of the best part of a bundle, "
            f"which cannot be modelled exactly {obstacle}."
        )
    return agent, other, is_capped


def evaluate_envy(instance: BundleTable, up_to: str | None, shares: Floats) -> Floats:
    """Return each agent's maximum envy under the allocation `shares`."""
    whole = instance.is_whole
    agent, other, is_capped = _list_pairs(instance, up_to, bool((shares[:, whole] % 1 == 0).all()))
    weight = instance.entitlement[agent] / instance.entitlement[other]
    max_envy = np.zeros(len(instance.agents))
    if up_to is None and not is_capped.any():  # needs no term per pair and item
        bundle_values = instance.compute_cross_values(instance.values, shares)
        envy = weight * bundle_values[agent, other] - bundle_values[agent, agent]
        np.maximum.at(max_envy, agent, envy)
        return max_envy
    other_shares = shares.ravel()[instance.find_cells(agent, other)]
    other_values, own_values = (
        instance.values[agent] * other_shares,
        instance.values[agent] * shares[agent],
    )
    envy = weight * other_values.sum(axis=1) - own_values.sum(axis=1)
    values = instance.values[agent][:, whole]
    goods = np.maximum(values * np.minimum(other_shares[:, whole], 1), 0) * weight[:, None]
    chores = np.maximum(-values * np.minimum(shares[:, whole], 1)[agent], 0)
    reductions = np.hstack([goods, chores, np.zeros((len(agent), 1))])
    if up_to == "one":
        envy -= reductions.max(axis=1)
    elif up_to == "any":
        envy -= np.nan_to_num(np.where(reductions > 0, reductions, np.inf).min(axis=1), posinf=0)
    for pair in np.flatnonzero(is_capped):
        kept_count = int(instance.capacity[agent[pair], 1]) + (up_to == "one")
        units = np.repeat(goods[pair], other_shares[pair, whole].astype(np.intp))
        envy[pair] -= np.sort(units)[::-1][kept_count:].sum()
    np.maximum.at(max_envy, agent, envy)
    return max_envy


def _expand_units(
    instance: BundleTable, program: Program, cells: Ints, unit_counts: Floats
) -> tuple[Ints, Ints]:
    """Return a binary variable for `amount > k`, for each of `cells` and k below its `unit_counts`.

    The first array has each variable's index in `cells`.
    """
    upper = instance.upper.ravel()
    entries = np.repeat(
        np.arange(len(cells)), np.minimum(unit_counts, upper[cells]).astype(np.intp)
    )
    keys = np.column_stack([cells[entries], rank_within(entries)])
    distinct, codes = np.unique(keys, axis=0, return_inverse=True)
    distinct_cells, levels = distinct.T
    variables = program.add_variables("holds unit", len(distinct), 0, 1, integer=True)
    amounts, indicators = instance.express_cells(distinct_cells), Affine.from_variables(variables)
    program.add_rows("unit is held", amounts - indicators * (levels + 1.0), lower=0)
    surplus = indicators * (upper[distinct_cells] - levels)
    program.add_rows("unit is not held", amounts - surplus, upper=levels)
    return entries, variables[codes]


def compile_envy(
    instance: BundleTable,
    up_to: str | None,
    compiler: Compiler,
    scale: Floats,
    pair_mask: Bools | None = None,
) -> Affine:
    """Return epigraph variables that bound each agent's maximum envy from above.

    If `pair_mask` is given, the agent of a row is compared only with those of its true columns.
    """
    program, agent_count = compiler.program, len(instance.agents)
    agent, other, is_capped = _list_pairs(instance, up_to, compiler.is_compiling_one_draw)
    if pair_mask is not None:
        is_kept = pair_mask[agent, other]
        agent, other, is_capped = agent[is_kept], other[is_kept], is_capped[is_kept]
    own_cells, other_cells = instance.find_cells(agent, agent), instance.find_cells(agent, other)
    weight = instance.entitlement[agent] / instance.entitlement[other]
    values, pair_scale = instance.values[agent], scale[agent] * np.maximum(weight, 1)
    is_in_subset = is_capped[:, None] & instance.is_whole
    other_value = instance.express_cells(other_cells, values * ~is_in_subset)
    envy = other_value * weight - instance.express_cells(own_cells, values)
    variables = program.add_variables("envy", agent_count, 0, unit=scale)
    max_envy = Affine.from_variables(variables)
    if np.isfinite(instance.upper).all():
        compiler.maxima.append(Maximum(variables, Affine.from_constants(pair_scale), agent))

    # Removable items: a good in the other's bundle, or a chore in the agent's own.
    is_droppable: Bools = (values != 0) & ((values < 0) | (instance.upper.ravel()[other_cells] > 0))
    pair, item = np.argwhere(
        instance.is_whole & is_droppable & (up_to is not None or is_capped.any())
    ).T
    value = values[pair, item]
    held_cells = np.where(value > 0, other_cells[pair, item], own_cells[pair, item])
    if instance.has_units and (up_to == "any" or is_capped.any()):
        # The best subset, and the unit that is dropped, are among an item's first units.
        unit_counts = np.where(is_capped[pair], instance.capacity[agent[pair], 1] + 1, 1)
        entries, indicators = _expand_units(instance, program, held_cells, unit_counts)
        pair, value, held = pair[entries], value[entries], Affine.from_variables(indicators)
    else:
        held = instance.express_cells(held_cells)
    reduction = np.where(value > 0, value * weight[pair], -value)
    if up_to is not None:
        # Removal variables are integral at an optimum, unless a capacity applies.
        drop = program.add_variables("dropped", len(pair), 0, 1, integer=is_capped[pair])
        program.implied_integers.append(drop)
        dropped = Affine.from_variables(drop)
        program.add_rows("drops only what is held", dropped - held, upper=0)
        program.add_rows("drops one", dropped.sum_by(pair, len(agent)), upper=1)
        if up_to == "any":
            total = Affine.from_variables(
                program.add_variables("envy before dropping", len(agent), unit=pair_scale)
            )
            program.add_rows("envy before dropping", total - envy, 0, 0)
            big_m = ((np.abs(values) @ instance.unit_counts) * np.maximum(weight, 1))[pair]
            if_held = total[pair] - reduction + (held - 1.0) * big_m - max_envy[agent[pair]]
            program.add_rows("whichever is dropped", if_held, upper=0)
        envy -= (dropped * (reduction * ~is_capped[pair])).sum_by(pair, len(agent))
        held -= dropped
    if is_capped.any():
        # The sum of the c largest values is the minimum over t of c t + sum(max(v - t, 0)).
        capped = is_capped[pair]
        thresholds = program.add_variables(
            "cut-off", len(agent), 0, np.where(is_capped, np.inf, 0), unit=pair_scale
        )
        deviations = program.add_variables(
            "excess", int(capped.sum()), 0, unit=pair_scale[pair[capped]]
        )
        program.order_statistics.append(OrderStatistic(thresholds, deviations, direction=-1))
        cutoff, excess = Affine.from_variables(thresholds), Affine.from_variables(deviations)
        program.add_rows(
            "best part", (held * reduction)[capped] - cutoff[pair[capped]] - excess, upper=0
        )
        envy += cutoff * np.where(is_capped, instance.capacity[agent, 1], 0) + excess.sum_by(
            pair[capped], len(agent)
        )

    def get_labels() -> list[str]:
        return [
            f"{instance.agents[i]} of {instance.agents[j]}"
            for i, j in zip(agent.tolist(), other.tolist(), strict=True)
        ]

    rows = program.add_rows("envy at most", envy - max_envy[agent], upper=0, labels=get_labels)
    if np.isfinite(instance.upper).all():
        program.lazy_rows.append(rows.span)
    return max_envy
