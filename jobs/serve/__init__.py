"""`duologue serve`: keeps models up behind OpenAI's API."""
