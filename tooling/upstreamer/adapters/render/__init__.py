"""Text for people, made from evidence."""
