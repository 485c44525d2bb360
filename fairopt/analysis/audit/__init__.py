"""Disparities of an existing system, with confidence intervals and hypothesis tests."""
