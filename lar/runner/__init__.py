"""Finding and calling plugins, the stages of a run, and the ways in which it ends."""
