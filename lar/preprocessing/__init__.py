"""What a model's usual Python code does to text, pictures and sound before the model sees them."""
