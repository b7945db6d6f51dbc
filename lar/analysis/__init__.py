"""What several built-in plugins share. Only `ReferenceModel` is part of the public API."""
