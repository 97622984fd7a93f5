"""Pure data and rules. Nothing here touches a file or starts a program."""
