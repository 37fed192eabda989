"""Intrinsics, one file per instruction set."""
