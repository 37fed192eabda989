import runpy
from pathlib import Path


def test_page_is_current():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "operator_docs.py"))
    page = tool["PAGE"].read_text(encoding="utf-8")
    assert page == tool["render"](), "run `python tools/operator_docs.py`"
