"""Keep fixes to distributed-training libraries as patch series, with multi-rank proof.

The supported interface is the command line and its JSON. The modules in this package are internal.
"""

__version__ = "0.1.0"
