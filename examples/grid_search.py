"""
A Pipeline in a grid search
===========================

A map's score is its held-out log-density, so a search needs no labels and no scorer. The
score peaks at a moderate size, where the quantization error would only go on falling.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline

from sksom import ReSTMap
from sksom.plot import ClassDisplay

digits = load_digits()
sides = [1, 2, 3, 5, 8, 12, 20, 30]
search = GridSearchCV(
    make_pipeline(PCA(8, random_state=0), ReSTMap(random_state=0)),
    {"restmap__grid_shape": [(side, side) for side in sides]},
    cv=KFold(3, shuffle=True, random_state=0),
).fit(digits.data)
print(search.best_params_)

figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
axes[0].plot(sides, search.cv_results_["mean_test_score"], "o-")
axes[0].set(xlabel="units on a side", ylabel="held-out log-density")
ClassDisplay.from_estimator(search, digits.data, digits.target, ax=axes[1])
figure.savefig("grid_search.png")
