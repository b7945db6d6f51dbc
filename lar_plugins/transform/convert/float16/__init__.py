"""--convert float16."""
