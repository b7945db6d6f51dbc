"""Why a model is slow, and what bounds its time. Only `in_graph` imports the remedies."""
