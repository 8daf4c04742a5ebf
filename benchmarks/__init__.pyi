from .experiments.ablation import ablate as ablate
from .experiments.comparison import compare as compare
from .experiments.comparison import compare_runs as compare_runs
from .experiments.fusion import fuse as fuse
from .experiments.robustness import robustness as robustness
