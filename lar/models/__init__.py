"""The flavours of model: what every one offers, and those that onnxruntime runs."""
