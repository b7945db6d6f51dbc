"""Remedies for convolutions and pools, and for what interrupts the blocked layout in which they run."""
