"""The one renderer of charts, for the page and for files."""
