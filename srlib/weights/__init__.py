"""Weight files: ours, other people's, and the pretrained ones behind losses and metrics."""
