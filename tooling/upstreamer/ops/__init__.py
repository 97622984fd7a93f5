"""One module per use case, and the steps that several of them share."""
