"""Lotteries over integer allocations."""
