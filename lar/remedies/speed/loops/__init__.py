"""Remedies for work that need not be in the body of a Loop or Scan."""
