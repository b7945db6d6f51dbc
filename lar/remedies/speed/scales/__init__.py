"""Remedies for constant scales and shifts."""
