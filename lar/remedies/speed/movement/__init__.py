"""Remedies for kernels that step through memory a few elements at a time."""
