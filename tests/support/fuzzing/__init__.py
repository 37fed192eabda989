"""Random graphs that hold the JIT to the reference. tools/fuzz_graphs.py is the long run."""
