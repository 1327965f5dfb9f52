"""ToMA's section of the report."""
