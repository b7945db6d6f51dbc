"""The built-in options. Each is found through an entry point in setup.cfg, like any other plugin."""
