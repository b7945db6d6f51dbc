"""Remedies for element types that miss the fast kernel, or the device."""
