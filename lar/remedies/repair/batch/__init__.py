"""Freeing a batch, by following it through the graph.

A run at the one size that works gives each tensor's shape. From the inputs on, `flow.py` finds the place of
the batch in each tensor, with a rule for each kind of operator. A tensor without a place keeps the value that
it had in that run. Where a node would not carry the batch on at another size, its rule says what to edit.
"""
