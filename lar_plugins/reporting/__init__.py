"""Plugins that show the model and the results."""
