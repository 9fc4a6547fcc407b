"""QE and TE of default 10x10 maps beside fastersom's, as means over three seeds."""

import numpy as np
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.preprocessing import scale

from benchmarks import data
from benchmarks.peers import errors, fit_fastersom, fit_sksom


def data_sets(data_dir):
    for name in data.FCPS_SETS:
        yield name, data.fcps(data_dir, name)[0]
    yield "iris", load_iris().data
    yield "wine, standardised", scale(load_wine().data)
    yield "digits", load_digits().data
    yield "cytometry", data.cytometry(data_dir)[0]
    yield "MNIST", data.images(data_dir, "mnist")[0]
    yield "Fashion-MNIST", data.images(data_dir, "fashion")[0]


def main():
    data_dir = data.parser(__doc__).parse_args().data_dir
    print("| Data | QE | QE / fastersom's | TE | TE - fastersom's |\n|---|---|---|---|---|")
    comparisons = []
    for name, X in data_sets(data_dir):
        (qe, te), (peer_qe, peer_te) = (
            np.mean([errors(fit(X, 10, seed), X, 10) for seed in range(3)], axis=0)
            for fit in [fit_sksom, fit_fastersom]
        )
        comparisons.append((qe / peer_qe, te - peer_te))
        print(
            f"| {name} | {qe:.3g} | {qe / peer_qe:.3f} | {te:.3f} | {te - peer_te:+.3f} |"
        )
    print("| median | | {:.3f} | | {:+.3f} |".format(*np.median(comparisons, axis=0)))


if __name__ == "__main__":
    main()
