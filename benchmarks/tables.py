"""The regressor, the classifier and the imputer on raw tables, beside scikit-learn's."""

import warnings

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import data
from sksom import ReSTMap, SOMClassifier, SOMImputer, SOMRegressor, TableEncoder

FOLDS = KFold(5, shuffle=True, random_state=0)


def regression_tables(data_dir):
    yield "diabetes", *load_diabetes(return_X_y=True, as_frame=True)
    for name in ["abalone", "winequality-red"]:
        table = data.table(data_dir, name, header=None)
        yield name, table.iloc[:, :-1], table.iloc[:, -1]
    houses = data.table(data_dir, "ames")
    price = houses.pop("SalePrice")
    yield "Ames", houses, price
    yield "Ames, log price", houses, np.log(price)


def regression(data_dir):
    print("| Table | Preprocessing | SOMRegressor | RidgeCV | 10 nearest neighbours |")
    print("|---" * 5 + "|")
    for name, X, y in regression_tables(data_dir):
        numbers = X.select_dtypes("number").drop(columns=["Order", "PID"], errors="ignore")
        for step, rows in [(TableEncoder(), X), (StandardScaler(), numbers)]:
            models = [
                [SOMRegressor(random_state=0)],
                [SimpleImputer(), RidgeCV(np.logspace(-3, 4, 15))],
                [SimpleImputer(), KNeighborsRegressor(10)],
            ]
            scores = [
                cross_val_score(make_pipeline(step, *model), rows, y, cv=FOLDS).mean()
                for model in models
            ]
            figures = " | ".join(f"{score:.3f}" for score in scores)
            print(f"| {name} | {type(step).__name__} | {figures} |", flush=True)


def classification(data_dir):
    customers = data.table(data_dir, "telco")
    churn = customers.pop("Churn")
    for steps in [[SOMClassifier(random_state=0)], [SimpleImputer(), LogisticRegression()]]:
        model = make_pipeline(TableEncoder(), *steps)
        found = cross_val_predict(model, customers, churn, cv=FOLDS, method="predict_proba")
        auc, brier = (f(churn, found[:, 1]) for f in (roc_auc_score, brier_score_loss))
        print(f"Telco, {type(steps[-1]).__name__}: AUC {auc:.3f}, Brier score {brier:.3f}")


def imputation(data_dir):
    table = data.table(data_dir, "telco", na_values=" ").drop(columns="customerID").dropna()
    table = table.astype({"SeniorCitizen": bool, "Churn": bool})
    hidden = pd.DataFrame(
        np.random.default_rng(0).random(table.shape) < 0.2, table.index, table.columns
    )
    given, numbers = table.mask(hidden), table.select_dtypes("number").columns
    encoder = TableEncoder().fit(given)
    ours = SOMImputer(make_pipeline(TableEncoder(), ReSTMap()), random_state=0)
    filled = {
        "SOMImputer": ours.fit_transform(given),
        "KNNImputer": encoder.inverse_transform(
            KNNImputer().fit_transform(encoder.transform(given))
        ).set_axis(table.index),
        "mean or mode": given.fillna(given[numbers].mean()).fillna(given.mode().iloc[0]),
    }
    print(f"| Column | Error | {' | '.join(filled)} |\n" + "|---" * 5 + "|")
    for name in table:
        truth, rows = table[name][hidden[name]], hidden[name]
        errors = [
            f"{np.sqrt(np.mean((f[name][rows] - truth) ** 2)):.1f}"
            if name in numbers
            else f"{np.mean(f[name][rows] != truth):.1%}"
            for f in filled.values()
        ]
        print(
            f"| {name} | {'RMSE' if name in numbers else 'wrong'} | {' | '.join(errors)} |"
        )


def main():
    parts = {f.__name__: f for f in [regression, classification, imputation]}
    parser = data.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=parts)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "Left out of the map")
    for name in args.only or parts:
        parts[name](args.data_dir)


if __name__ == "__main__":
    main()
