"""A process has one Keras back end, so the tests marked `every_keras` run again in a process for each other one."""

import pytest

from tests.support.programs import python
from tests.support.watching import ROOT


@pytest.mark.parametrize(
    "environment", [{"KERAS_BACKEND": "torch"}, {"KERAS_BACKEND": "jax"}, {"TEST_KERAS": "tf_keras"}], ids=str
)
def test_the_keras_tests_pass_on(environment):
    code = "import sys, pytest; sys.exit(pytest.main(sys.argv[1:]))"
    arguments = ("-q", "-m", "every_keras", "-p", "no:cacheprovider", ROOT / "tests/tf")
    done = python(code, *arguments, check=False, **environment)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout[-6000:]
