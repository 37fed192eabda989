"""The built-in backends, found through the `nncompiler.backends` entry points."""
