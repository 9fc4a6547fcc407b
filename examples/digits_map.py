"""
A map of handwritten digits
===========================

Train a map, print its quality and save a picture of it.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits

from sksom import ReSTMap
from sksom.metrics import purity_score, quantization_error, topographic_error
from sksom.plot import ClassDisplay, MosaicDisplay, UMatrixDisplay

X, y = load_digits(return_X_y=True)
som = ReSTMap((12, 12), topology="hexagonal", random_state=0).fit(X)
print(f"quantization error: {quantization_error(som, X):.2f}")
print(f"topographic error:  {topographic_error(som, X):.3f}")
print(f"purity:             {purity_score(y, som.labels_):.3f}")

figure, axes = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")
MosaicDisplay.from_estimator(som, image_shape=(8, 8), cmap="gray_r", ax=axes[0])
UMatrixDisplay.from_estimator(som, ax=axes[1])
ClassDisplay.from_estimator(som, X, y, ax=axes[2])
figure.savefig("digits_map.png")
print("saved digits_map.png")
