"""Assignment of agents to items, from a table of permitted pairs."""
