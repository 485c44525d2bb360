"""Interfaces to HiGHS, OR-Tools and Pyomo."""
