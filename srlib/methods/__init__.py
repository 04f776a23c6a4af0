"""What the papers add around their networks."""
