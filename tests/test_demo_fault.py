from importlib import import_module

from beholder_hooks import read_run
from tests.support.watching import ROOT


def test_the_demos_fault_is_found_with_its_operation_line_and_example(logdir, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    import_module("demo").train(str(logdir), 100, fault=12)
    run = read_run(logdir)
    (finding,) = run.findings()
    assert (finding.first_step, finding.operation, finding.examples) == (12, "div", (17,))
    assert finding.chain[0].code == "return (images - mean) / spread" and run.health_steps[-1] == 12
