"""Reads tasks, logged episodes and human ratings, and writes exports."""
