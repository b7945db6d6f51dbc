"""The remedies of `--repair`, one to a file."""
