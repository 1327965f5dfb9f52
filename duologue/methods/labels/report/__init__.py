"""The report's sections on model-made labels."""
