"""Where every series stands: as one HTML page, as Markdown and as JUnit XML."""
