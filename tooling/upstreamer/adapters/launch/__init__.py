"""Ways to run the two sides of a validation."""
