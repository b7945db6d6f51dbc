"""The built-in tasks, one in each file."""

from lar.judging.task import Task
from lar.judging.tasks.classification import Classification
from lar.judging.tasks.regression import Regression

BUILT_IN: list[type[Task]] = [
    Classification,
    Regression,
]
"""In the order in which they are asked. The last takes any floats, so it is also the strictest reading."""
