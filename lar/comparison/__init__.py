"""Pairing the inner tensors of two models, and finding where they part."""
