"""Plugins that measure time and memory."""
