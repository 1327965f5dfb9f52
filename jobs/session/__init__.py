"""`duologue.Session`: playing by hand, from a script or a notebook."""
