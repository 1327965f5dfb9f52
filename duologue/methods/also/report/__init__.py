"""ALSO's section of the report."""
