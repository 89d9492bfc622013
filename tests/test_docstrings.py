"""Each public function documents its parameters, result and errors, with an example that runs."""

import doctest
import inspect
import shutil

import pytest
from helpers import ROOT

import geodamage

FUNCTIONS = [name for name in geodamage.__all__ if inspect.isfunction(getattr(geodamage, name))]
CLASSES = ["Assessment"]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_documented_in_full(name):
    function = getattr(geodamage, name)
    lines = inspect.getdoc(function).splitlines()
    assert {"Args:", "Returns:", "Raises:", "Example:"} <= set(lines)
    arguments = lines[lines.index("Args:") + 1 : lines.index("Returns:")]
    described = {line.split(":")[0].strip(" *") for line in arguments if line[4:5].strip()}
    assert described == set(inspect.signature(function).parameters)


@pytest.mark.parametrize("name", [*FUNCTIONS, *CLASSES])
def test_the_example_runs(name, detected):
    shutil.copytree(ROOT / "data", "data")
    shutil.copytree(detected.folder, "suburb")
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for example in doctest.DocTestFinder().find(
        getattr(geodamage, name), globs={"geodamage": geodamage}
    ):
        runner.run(example)
    assert runner.tries and not runner.failures
