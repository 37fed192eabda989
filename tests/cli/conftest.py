from support.cli import nnc_fixture  # noqa: F401
