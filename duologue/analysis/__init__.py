"""Statistics, tables and charts computed from stored runs."""
