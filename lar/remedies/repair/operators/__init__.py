"""Remedies for a node's operator, its domain and its attributes."""
