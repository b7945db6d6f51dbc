"""Whether two values agree: tolerances, gates and the figures that they bound."""
