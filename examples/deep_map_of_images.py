"""
A deep map of images
====================

The small built-in network needs no download. It sorts handwritten digits without their
labels, and each unit shows its most typical image.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits

from sksom import SOCOMClusterer
from sksom.metrics import purity_score
from sksom.plot import ClusterDisplay, ExemplarDisplay

digits = load_digits()
som = SOCOMClusterer(n_clusters=10, encoder="conv", max_iter=400, random_state=0)
som.fit(digits.images)
print(f"purity of the 10 clusters: {purity_score(digits.target, som.labels_):.3f}")

figure, axes = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
ExemplarDisplay.from_estimator(som, digits.images, cmap="gray_r", ax=axes[0])
ClusterDisplay.from_estimator(som, ax=axes[1])
figure.savefig("deep_map_of_images.png")
