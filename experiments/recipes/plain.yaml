# Only what it is told, as PyTorch would do it. These are the defaults that docs/settings.md lists.
