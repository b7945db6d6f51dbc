"""Requests that arrive at a rate: sending them, the queue that they form, and the verdict on it."""
