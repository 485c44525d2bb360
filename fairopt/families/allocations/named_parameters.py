"""Resolves the parameters that name agents or items to arrays of indices, limits and weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt._util.formatting import format_list, quote_value, suggest_name
from fairopt._util.messages import Parameter
from fairopt.errors import DataError
from fairopt.spec.decision_arguments import Range


def find_name_index(names: Mapping[Any, int], name: Any, argument: str, noun: str) -> int:
    """Return the index of `name`, or raise an error that names `argument` and a close match."""
    if name not in names:
        raise DataError(
            f"{argument} names {quote_value(name)}, which is no {noun}.{suggest_name(name, names)}"
        )
    return names[name]


def expand_limits(
    given: Range | Mapping[Any, Range],
    names: Mapping[Any, int],
    argument: str,
    noun: str,
    default: Range,
) -> Floats:
    limits = np.tile(
        np.array(given if isinstance(given, Range) else default, dtype=float), (len(names), 1)
    )
    if isinstance(given, Mapping):
        for name, limit in given.items():
            limits[find_name_index(names, name, argument, noun)] = limit
    return limits


def find_cliques(clashes: Sequence[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Extend each clash greedily to a maximal clique, which tightens the LP relaxation."""
    neighbors: dict[int, set[int]] = {}
    for clash in clashes:
        for item in clash:
            neighbors.setdefault(item, set()).update(set(clash) - {item})
    cliques: list[set[int]] = []
    for clash in sorted(clashes):
        if not any(clique.issuperset(clash) for clique in cliques):
            clique = set(clash)
            while common := set.intersection(*(neighbors[item] for item in clique)):
                clique.add(min(common))
            cliques.append(clique)
    return [tuple(sorted(clique)) for clique in cliques]


def resolve_entitlements(
    given: Mapping[Any, float] | Sequence[float] | None,
    agents: Mapping[Any, int],
    rows: Ints | slice = slice(None),
) -> Floats:
    """Return each agent's entitlement over the mean. `rows` has each agent's index in a list."""
    if given is None:
        return np.ones(len(agents))
    if isinstance(given, Mapping):
        for agent in given:
            find_name_index(agents, agent, "entitlements=", "agent")
        if missing := [agent for agent in agents if agent not in given]:
            raise DataError(
                t"{Parameter('entitlements')} lacks {format_list(missing)}. Give one for every "
                t"agent."
            )
        weights = np.array([given[agent] for agent in agents])
    elif len(given) != len(agents):
        raise DataError(
            f"there are {len(agents)} agents but {len(given)} entitlements. Give one each."
        )
    else:
        weights = np.array(given)[rows]
    relative: Floats = weights / weights.mean()
    return relative
