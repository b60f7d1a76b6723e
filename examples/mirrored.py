"""A change to plain.py: half as many points, and their negatives. Is it any better?"""

import flopscope.numpy as fnp
import plain


class Estimator(plain.Estimator):
    def points(self, rng, count, width):
        half = super().points(rng, count // 2, width)
        return fnp.concatenate([half, -half])
