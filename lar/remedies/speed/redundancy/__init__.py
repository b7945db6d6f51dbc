"""Remedies for work whose result is known, undone or thrown away."""
