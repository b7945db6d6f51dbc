"""Remedies for how and where weights are stored."""
