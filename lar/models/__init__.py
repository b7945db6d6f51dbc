"""The flavours of model, and what they need to know of model files."""
