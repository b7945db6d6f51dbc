"""Running the engine's profiler, and telling its kernels in the user's names."""
