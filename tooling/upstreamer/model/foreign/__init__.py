"""Reading patches that other programs and people made. A fault in the input is a ValueError.

`reader` is the way in, and gives drafts. `paths` and `fitting` then settle what only the tree can.
"""
