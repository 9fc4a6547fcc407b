"""
A Pipeline in a grid search
===========================

A map's score is its held-out log-density, so a search needs no labels and no scorer. The
score peaks at a moderate size, where the quantization error would only go on falling.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sksom import ReSTMap
from sksom.plot import ClassDisplay

cancer = load_breast_cancer()
sides = [1, 2, 3, 5, 8, 12, 20]
search = GridSearchCV(
    make_pipeline(StandardScaler(), ReSTMap(random_state=0)),
    {"restmap__grid_shape": [(side, side) for side in sides]},
    cv=KFold(3, shuffle=True, random_state=0),
).fit(cancer.data)
print(search.best_params_)

figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
axes[0].plot(sides, search.cv_results_["mean_test_score"], "o-")
axes[0].set(xlabel="units on a side", ylabel="held-out log-density")
diagnoses = cancer.target_names[cancer.target]
ClassDisplay.from_estimator(search, cancer.data, diagnoses, ax=axes[1])
figure.savefig("grid_search.png")
