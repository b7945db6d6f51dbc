"""What a model needs of its inputs, what their names suggest, and where input sets come from."""
