"""Remedies for weights, and for work on them that is repeated in each run."""
