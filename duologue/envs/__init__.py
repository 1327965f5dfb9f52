"""Environments: who sees what, who moves next, and when an episode ends."""
