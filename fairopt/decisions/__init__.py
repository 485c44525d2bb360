"""Decisions, one package each, with its decision, problem and report sections."""
