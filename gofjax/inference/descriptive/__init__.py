"""Summaries of a sample that assume no family."""
