"""Choose an algorithm's hyperparameters on validation signals."""

from levyjax.tuning.candidates import SCHEDULE_SPACE
from levyjax.tuning.objectives import OBJECTIVES
from levyjax.tuning.run import SEARCHES, Trial, Tuned, tune
from levyjax.tuning.space import Space
from levyjax.tuning.validation import draw_references

__all__ = ["OBJECTIVES", "SCHEDULE_SPACE", "SEARCHES", "Space", "Trial", "Tuned", "draw_references", "tune"]
