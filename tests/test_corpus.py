import pytest

from support.corpus import Case, case_names


@pytest.mark.parametrize("backend", ["reference", "llvm"])
@pytest.mark.parametrize("name", case_names())
def test_case_matches_its_oracle(name, backend):
    case = Case(name)
    case.check(case.compile(backend=backend))
