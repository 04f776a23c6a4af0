"""One trainer, its losses, the metrics and one upscaler."""
