"""The remedies of `--speed_up`, one to a file."""
