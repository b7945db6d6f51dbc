"""Remedies that bring matrix products to the fast kernel, or save them."""
