"""Measuring speed: the figures of a run, races between candidates, and what a profile may cost."""
