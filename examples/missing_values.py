"""
From a data frame with missing values to clusters
=================================================

A table with a text column and missing values needs an encoder for the text, but no
imputer. The map can fill them in afterwards.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sksom import ReSTMap, SOMClusterer
from sksom.plot import ClusterDisplay, ComponentPlanesDisplay

wines, growers = load_wine(return_X_y=True, as_frame=True)
wines = wines.mask(np.random.default_rng(0).random(wines.shape) < 0.15)
wines["bottle"] = np.random.default_rng(1).choice(["green", "brown"], len(wines))

columns = make_column_transformer(
    (OneHotEncoder(drop="if_binary", sparse_output=False), ["bottle"]),
    remainder=StandardScaler(),
    verbose_feature_names_out=False,
).set_output(transform="pandas")
som = ReSTMap((6, 8), topology="hexagonal")
model = make_pipeline(columns, SOMClusterer(som, n_clusters=3, random_state=0))
print(pd.crosstab(growers, model.fit_predict(wines), colnames=["cluster"]))
print(model[-1].estimator_.impute(columns.transform(wines)).iloc[:3, :4])

figure, axes = plt.subplots(2, 2, figsize=(9, 6), layout="constrained")
ClusterDisplay.from_estimator(model, ax=axes[0, 0])
features = ["alcohol", "flavanoids", "color_intensity"]
ComponentPlanesDisplay.from_estimator(model, features=features, ax=axes.flat[1:])
figure.savefig("missing_values.png")
