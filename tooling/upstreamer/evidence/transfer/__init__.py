"""The `evidence` commands, one in each module. Start with `listing`, which the others use."""
