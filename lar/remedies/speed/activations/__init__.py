"""Remedies for element-wise functions of one tensor."""
