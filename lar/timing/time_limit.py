"""Leaving a search, from any depth, when its time is up."""


class OutOfTime(Exception):
    """--max_time is over."""
