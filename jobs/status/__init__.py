"""`duologue status`: a run's progress and results so far."""
