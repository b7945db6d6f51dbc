"""Reading ONNX files without parsing their graphs or loading their weights."""
