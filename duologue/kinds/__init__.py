"""`JobKind`, which every kind of job extends, and the kinds that belong to no one method."""
