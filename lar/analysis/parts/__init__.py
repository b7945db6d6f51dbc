"""What each part of a model costs at its outputs: the mechanism behind --blame and --convert."""
