"""Comparing two models tensor by tensor, as they really run."""
