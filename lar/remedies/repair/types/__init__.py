"""The remedies that give tensors other element types, and the walk through a model that they share."""
