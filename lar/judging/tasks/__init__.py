"""The built-in tasks, one in each file."""

from lar.judging.task import Task
from lar.judging.tasks.classification import Classification
from lar.judging.tasks.detection import Detection
from lar.judging.tasks.regression import Regression
from lar.judging.tasks.segmentation import Segmentation
from lar.judging.tasks.text import Text

BUILT_IN: list[type[Task]] = [
    Text,
    Detection,
    Segmentation,
    Classification,
    Regression,
]
"""In the order in which they are asked. The last takes any floats, so it is also the strictest reading."""
