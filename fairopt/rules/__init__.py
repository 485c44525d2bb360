"""Runtime policies: rules, lotteries, sampling, serialization and SQL."""
