"""What hooks are given: the run and its parts."""
