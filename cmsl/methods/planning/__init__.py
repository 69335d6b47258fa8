"""The default solver as a sequence of stages.

`planner.choose_stage` decides and has no side effects. `executor.StageExecutor` acts and makes no choice of method.
They meet in `stages`, which describes the work, and `profile`, which describes the problem.
"""
