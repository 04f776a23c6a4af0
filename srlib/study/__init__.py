"""Profiles, runs and their records, fan-out, verdicts, tables and plots."""
