"""Remedies for nodes that fall back from a device to the CPU."""
