"""Plugins that supply inputs and weights, and keep outputs."""
