"""Runs made by hand."""

from pytest_hwval.results.run import CaseFinished, Run, RunStarted


def run_of(devices, results, **facts):
    defaults = {"version": "1", "node": "n1", "kernel": "6", "recipe": "quick", "seed": 1}
    run = Run(RunStarted(devices=tuple(devices), **defaults | facts))
    for result in results:
        run.apply(CaseFinished(result=result))
    return run
