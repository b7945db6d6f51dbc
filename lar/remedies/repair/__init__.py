"""The remedies of `--repair`, in a folder for each kind of fault."""
