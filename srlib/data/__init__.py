"""Image files, resizing, named sets and their downloads, and patch sampling."""
