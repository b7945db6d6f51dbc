"""A second model, which runs on the first one's inputs."""
