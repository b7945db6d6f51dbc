"""Plugins that decide where the model runs, and what runs its iterations."""
