"""Plugins that give a verdict on the numbers."""
