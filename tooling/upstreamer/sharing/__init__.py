"""Puts runs into the repository, so that every clone shows the same proof. Start with `share`.

    share         which of this machine's runs git should track, and when
    portable      a run without secrets, local paths, users and hosts
    trimming      a run without what no verdict, description or report needs
    resolutions   how conflicts were resolved, which travels too

The files themselves are in `evidence`: see `tracked`, `packing`, `store` and `published` there.
"""
