"""`duologue show`."""
