"""What crosses from one built-in plugin to another, with its types. None of it is public."""
