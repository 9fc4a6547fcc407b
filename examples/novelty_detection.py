"""
Novelty detection
=================

A detector learns two curved clusters. Its threshold is calibrated to flag 5% of fresh
rows from the same source.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_moons
from sklearn.inspection import DecisionBoundaryDisplay

from sksom import SOMOutlierDetector

X, _ = make_moons(4000, noise=0.08, random_state=0)
detector = SOMOutlierDetector(random_state=0).fit(X[:2000])
odd = np.random.default_rng(0).uniform([-1.5, -1], [2.5, 1.5], (80, 2))
print(f"fresh rows flagged:     {np.mean(detector.predict(X[2000:]) == -1):.1%}")
print(f"scattered rows flagged: {np.mean(detector.predict(odd) == -1):.1%}")

ax = DecisionBoundaryDisplay.from_estimator(
    detector, X, plot_method="contour", levels=[0]
).ax_
ax.scatter(*X[2000:].T, s=3, c="0.6", label="fresh rows")
ax.scatter(*odd[detector.predict(odd) == -1].T, marker="x", c="C3", label="flagged")
ax.legend()
plt.savefig("novelty_detection.png")
