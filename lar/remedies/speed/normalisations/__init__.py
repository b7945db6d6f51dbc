"""Normalisations and softmax, which are recognised by their formulas."""
