"""Ceilings for noise that is correlated along its modes. docs/rank.md derives them.

If one direction of a mode can hold the share 1/s of the noise's energy, that mode acts as a mode of
white noise with s entries.
"""

import math
from collections.abc import Sequence

import numpy as np

from fastrtt._algebra import frobenius, unfold
from fastrtt.decompose.rank._noise import Noise, Step, residual_of
from fastrtt.decompose.rank._whiteness import DEVIATIONS
from fastrtt.decompose.rank_one._fitting import components
from fastrtt.theory import thresholds


class Residual:
    """What a fit leaves, scaled to unit norm, with 0 at missing entries."""

    def __init__(self, noise: Noise, step: Step) -> None:
        self.step, self.share_seen = step, noise.n_seen / noise.tensor.size
        self.entries = residual_of(noise.tensor, step.weights, step.factors)
        self.entries /= frobenius(self.entries) or 1.0

    def _largest_weight(self, shares: Sequence[float]) -> float:
        """Return the largest weight in noise of unit norm, from a direction's share per mode."""
        even = 1 / np.array(self.entries.shape)
        # Zeros in the gaps hide that share of the correlation between slices.
        sizes = 1 / np.clip(even + (shares - even) / self.share_seen, even, 1.0)
        effective = sizes - (1 - 1 / len(sizes))  # as for the ceiling of white noise
        noise_norm = thresholds(effective / effective.sum()).noise_norm
        return noise_norm * math.sqrt(effective.sum() / sizes.prod())

    def ceiling(self) -> float:
        """Return the weight that noise so correlated reaches in its loudest directions."""
        modes = range(self.entries.ndim)
        shares = [float(next(components(unfold(self.entries, mode))).weight) ** 2 for mode in modes]
        return self.step.left * self._largest_weight(shares)

    def is_smooth(self) -> bool:
        """Return whether neighbours are correlated along every mode, or all but one."""
        n_smooth = 0
        for mode in range(self.entries.ndim):
            slices = np.moveaxis(self.entries, mode, 0)
            products = (slices[1:] * slices[:-1]).ravel("K")
            n_smooth += abs(products.sum()) > DEVIATIONS * math.sqrt(products @ products)
        return n_smooth >= self.entries.ndim - 1

    def hides_weakest(self, later: Step) -> bool:
        """Return whether this, as smooth noise, could give the weakest component of a larger fit.

        Cosines diagonalise the covariance of smooth noise, so the energy at each frequency gives
        the share of any direction. A rough direction has a small share, and so a low ceiling.
        """
        from scipy.fft import dct

        weakest, shares = int(np.argmin(later.weights)), []
        for mode, factor in enumerate(later.factors):
            cosines = dct(unfold(self.entries, mode), axis=0, norm="ortho")
            spectrum = dct(factor[:, weakest], norm="ortho") ** 2
            shares.append(float(np.einsum("ij,ij->i", cosines, cosines) @ spectrum))
        weight = later.weights[weakest] * math.sqrt(self.share_seen)
        return bool(weight <= self.step.left * self._largest_weight(shares))
