"""Running a detector that follows the Ultralytics convention: scores on a dataset, and boxes on pictures."""

from hwnas.inference.evaluation import Evaluation, evaluate
from hwnas.inference.scoring import Scores, score

__all__ = ["Evaluation", "Scores", "evaluate", "score"]
