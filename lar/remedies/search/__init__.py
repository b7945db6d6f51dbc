"""Choosing among the remedies of `--speed_up`: applying them, racing the results, and proving the winner."""
