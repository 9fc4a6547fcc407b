"""Train a map of handwritten digits, print its quality and save a picture of it."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits

from sksom import ReSTMap
from sksom.metrics import quantization_error, topographic_error

X = load_digits().data
som = ReSTMap((12, 12), random_state=0).fit(X)
print(f"quantization error: {quantization_error(som, X):.2f}")
print(f"topographic error:  {topographic_error(som, X):.3f}")

mosaic = som.prototypes_.reshape(12, 12, 8, 8).swapaxes(1, 2).reshape(96, 96)
plt.imshow(mosaic, cmap="gray_r")
plt.savefig("digits_map.png")
print("saved digits_map.png")
