"""Training and scoring: the recipes, the loss, the loop, the metrics and upscaling."""
