"""Benchmarks. Each suite is a module that defines `PACKAGES` and `generate_cases(scale)`."""
