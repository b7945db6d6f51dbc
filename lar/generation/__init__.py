"""Running a language or speech model token by token, for the built-in plugins. None of it is public."""
