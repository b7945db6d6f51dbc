"""The remedies of `--speed_up`, one to a file, in a folder for each family. `tools` has what they share."""
