"""What goes into a paper: the main table and a methods paragraph."""
