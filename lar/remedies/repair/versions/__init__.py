"""Remedies for IR versions and opsets."""
