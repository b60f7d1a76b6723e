from .baking.run import bake as bake
from .estimators.packaging import package as package
from .learning.sweeping import sweep as sweep
from .learning.training import train as train
from .stores.importing import import_truth as import_truth
from .studies.budget import budget as budget
from .studies.inject import inject as inject
from .studies.score import score as score
