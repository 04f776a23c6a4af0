"""All that only makes the work faster, or fits it into memory. No result depends on reading it."""
