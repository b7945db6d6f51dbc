"""What the editor and the remedies of both flags infer, check and convert models with. No remedy is here."""
