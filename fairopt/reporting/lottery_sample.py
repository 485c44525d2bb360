"""Text and JSON output for one draw from a saved lottery."""

from fairopt.reporting.json import format_json
from fairopt.reporting.outcomes import format_members, list_bundles, list_members
from fairopt.rules.lottery import Lottery


def format_draw_text(lottery: Lottery, seed: int) -> str:
    drawn = lottery.sample_outcome(seed)
    is_panel = lottery.is_selection and lottery.pairs is None
    lines = format_members(drawn.get_outcome(0)) if is_panel else drawn.describe_lines()
    return "\n  ".join([lottery.describe_draw(seed), *lines])


def format_draw_json(lottery: Lottery, seed: int) -> str:
    draw_index, drawn = lottery.draw_index(seed), lottery.sample_outcome(seed)
    outcome, payments = drawn.get_outcome(0), drawn.payments
    document: dict[str, object] = {
        "outcomes": len(lottery.weights),
        "seed": seed,
        "draw": draw_index + 1,
    }
    if lottery.pairs is not None:
        document["assignment"] = lottery.pairs[outcome[True].to_numpy() > 0].to_dict("records")
    elif lottery.is_selection:
        document["panel"] = list_members(outcome)
    else:
        document["allocation"] = {
            str(agent): {"items": {str(item): share for item, share in items.items()}}
            for agent, items in list_bundles(outcome).items()
        }
        document["payments"] = None if payments is None else payments.rename(str).to_dict()
    return format_json(document)
