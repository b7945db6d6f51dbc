"""Plugins that rewrite or save the model."""
