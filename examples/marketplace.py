"""A shop fills one recommendation slot with its own item or a tenant's.

It keeps the whole margin on its own items and only a commission on its tenants', so the most
profitable rule favours its own. Equal exposure forbids that. The visits are generated.
"""

import numpy as np
import pandas as pd

import fairopt as fo


def generate_visits(size: int, seed: int) -> pd.DataFrame:
    """Generate each visit's expected earnings from the best own item and the best tenant item."""
    rng = np.random.default_rng(seed)
    department = rng.choice(["books", "garden", "toys"], size)
    own_in_stock = rng.random(size) < np.where(department == "garden", 0.7, 0.95)
    own_sales, tenant_sales = rng.lognormal(0, 0.6, size), rng.lognormal(0.2, 0.6, size)
    return pd.DataFrame(
        {
            "department": department,
            "own_in_stock": own_in_stock,
            "margin": np.where(own_in_stock, 0.3 * own_sales, np.nan),
            "commission": 0.12 * tenant_sales,
        }
    )


training = generate_visits(20_000, seed=1)
slot = fo.SingleSlot(
    values={"own": "margin", "tenant": "commission"},
    eligible={"own": "own_in_stock"},
    uses=["department"],
)
exposure_difference = (fo.rate("own") - fo.rate("tenant")).by("department")
earnings = fo.Spec(slot, maximize=fo.total_value)

baseline = fo.solve(earnings, training)
fair = fo.solve(earnings.requiring({"equal exposure": exposure_difference.equals(0)}), training)
print(fair)
print(f"\nEqual exposure costs {1 - fair.objective / baseline.objective:.1%} of the earnings.")

# On new visits the requirement holds only up to sampling error.
held_out = generate_visits(20_000, seed=2)
tenants = fo.rate("tenant").by("department")
shares = {
    "most profit": baseline.measure(tenants, held_out),
    "equal exposure": fair.measure(tenants, held_out),
}
print("\nTenants' share of the slot on new visits:")
print(pd.DataFrame(shares).round(3))
