"""Arguments and terminal output. Nothing outside this package prints or prompts."""
