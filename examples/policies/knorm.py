"""Key norm (Devoto et al. 2024): short keys tend to draw the most attention.

kvstress run --policies knorm,py:file=examples/policies/knorm.py:fn=score
"""

import numpy as np
from numpy.typing import ArrayLike

import kvstress


@kvstress.policy(keys=True, entrywise=True)
def score(layer: kvstress.Layer) -> ArrayLike:
    scores: ArrayLike = -np.linalg.norm(layer.keys, axis=-1)
    return scores
