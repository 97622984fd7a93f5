"""Plumbing that every feature uses, and that knows nothing of patches.

Start with `errors`: each error that a user can act on has a kind, an exit code and a hint.

    process            starts programs
    files, locks       write a file whole or not at all, and keep commands out of each other's way
    seals              notice damage in a folder that cannot be written atomically
    text, jsontext     read what people saved, and what upstreamer stored
    markdown           find the headings and boxes of a text
    names, pull_links  check and parse what users type
    patterns           search with a user's regex, under a time limit
    wording            shortens a list for a message
"""
