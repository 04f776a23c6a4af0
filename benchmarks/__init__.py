"""Timings against peer packages. See docs/speed.md."""
