"""Reading objects from the outputs of detectors, and matching those of two models."""
