"""Labels that a model gives to stored scenarios, mental states and outcomes."""
