"""The SQL builder, which compiles a rule to a query equivalent to `Rule.decide`."""
