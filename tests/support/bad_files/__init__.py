"""Damages small models and tries them, for `test_bad_files.py` and `tools/fuzz_files.py`."""
