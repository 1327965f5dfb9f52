"""`duologue play`: a person takes a seat at the terminal."""
