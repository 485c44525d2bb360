"""Rule families, one package each, with its search, rule, codec and SQL."""
