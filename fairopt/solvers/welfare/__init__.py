"""Leximin and Nash objectives, solved as sequences of linear programs."""
