"""Remedies for names, repeats, the order of nodes, and what is left unconnected."""
