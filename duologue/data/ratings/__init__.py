"""Human ratings of episodes: SOTOPIA-π's published ones, and annotation sheets of your own."""
