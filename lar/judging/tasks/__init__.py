"""The built-in tasks, one in each file."""

from lar.judging.task import Task
from lar.judging.tasks.classification import Classification
from lar.judging.tasks.detection import Detection
from lar.judging.tasks.embedding import Embedding
from lar.judging.tasks.ranking import Ranking
from lar.judging.tasks.regression import Regression
from lar.judging.tasks.segmentation import Segmentation
from lar.judging.tasks.text import Text
from lar.judging.tasks.tokens import Tokens

BUILT_IN: list[type[Task]] = [
    Text,
    Detection,
    Segmentation,
    Tokens,
    Ranking,
    Classification,
    Embedding,
    Regression,
]
"""In the order in which they are asked. The last takes any floats, so it is also the strictest reading."""
