"""Git, through GitPython's command layer."""
