"""Questions that take several solves, or that concern existing rules."""
