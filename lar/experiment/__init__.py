"""Changing a part of a model, running it again, and looking at the outputs."""
