"""`duologue check`: a pilot of each stage of a job, and what it says of the whole."""
