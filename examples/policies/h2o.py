"""H2O (Zhang et al. 2023): half the budget for the newest tokens, half for the heavy hitters.

kvstress run --policies h2o,py:file=examples/policies/h2o.py:fn=score
"""

from numpy.typing import ArrayLike

import kvstress


@kvstress.policy(attention_sums=True, recent="B/2")
def score(layer: kvstress.Layer) -> ArrayLike:
    return layer.attention_sums
