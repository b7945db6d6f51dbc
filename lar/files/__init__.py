"""Files that lar writes: checked before the work, and written whole or not at all."""
