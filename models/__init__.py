"""Each problem as its textbook Pyomo model. Nothing here imports fairopt."""
