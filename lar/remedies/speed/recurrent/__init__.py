"""Remedies for recurrent layers that are spelled out."""
