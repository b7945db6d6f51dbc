"""Comparing a graph with the modules of the model that it was exported from."""
