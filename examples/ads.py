"""Job ads and home-goods ads compete for one slot.

The employer bids alike for women and men. The shop bids more for women and so wins more of their
slots, which leaves women fewer job ads. The audience is generated.
"""

import numpy as np
import pandas as pd

import fairopt as fo


def generate_audience(size: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    sex = rng.choice(["female", "male"], size)
    qualified = rng.random(size) < 0.4
    return pd.DataFrame(
        {
            "person": np.arange(size),
            "sex": sex,
            "qualified": qualified,
            "job_bid": rng.lognormal(np.where(qualified, 0.3, -0.7), 0.4),
            "shop_bid": rng.lognormal(np.where(sex == "female", 0.3, -0.3), 0.4),
        }
    )


training = generate_audience(20_000, seed=1)
slot = fo.SingleSlot(values={"job": "job_bid", "shop": "shop_bid"}, uses=["sex", "qualified"])
auction = fo.Spec(slot, maximize=fo.total_value, require={"shop's cap": fo.rate("shop") <= 0.6})
parity = {"job ads": fo.parity(fo.rate("job"), by="sex", given="qualified")}

baseline, fair = fo.solve(auction, training), fo.solve(auction.requiring(parity), training)
print(fair)

job_ads = fo.rate("job").by(["qualified", "sex"])
rates = {
    "auction": baseline.measure(job_ads, training),
    "with parity": fair.measure(job_ads, training),
}
print("\nShare who see the job ad:")
print(pd.DataFrame(rates).round(3))
print(f"\nParity costs {1 - fair.objective / baseline.objective:.1%} of the revenue.")

# On new people the requirements hold only up to sampling error.
held_out = generate_audience(20_000, seed=2)
held_out["ad"] = fair.rule.decide(held_out, seed=7, id="person")
print("\nAds shown to new people:")
print(
    pd.crosstab([held_out["qualified"], held_out["sex"]], held_out["ad"], normalize="index").round(
        3
    )
)
