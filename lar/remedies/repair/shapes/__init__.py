"""Remedies for declared shapes, and for operands of the wrong rank."""
