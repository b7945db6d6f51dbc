"""The kinds that quantise, and the search that they share."""
