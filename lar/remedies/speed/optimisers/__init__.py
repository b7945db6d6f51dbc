"""The optimisers of other libraries, as candidates among the remedies."""
