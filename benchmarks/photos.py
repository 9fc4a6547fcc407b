"""SOCOMClusterer on the CIFAR-10 sample: purity, accuracy, novelty and speed."""

import hashlib
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import timm
import torch
from PIL import Image
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import confusion_matrix, roc_auc_score

from benchmarks import data
from benchmarks.deep import FROZEN
from benchmarks.timing import timed
from sksom import SOCOMClusterer, metrics
from sksom._socom.nn.timm_models import Timm

BACKBONE = "vit_small_patch14_dinov2.lvd142m"
MODELS = {"default": {}, "the frozen backbone alone": FROZEN}


@contextmanager
def remembering(known):
    """Let the frozen backbone encode each image once, for all the fits that see it."""
    forward = Timm.forward

    def recall(self, images):
        keys = [
            hashlib.sha1(image[:, ::7, ::7].numpy().tobytes()).digest() for image in images
        ]
        if not known.keys() >= set(keys):
            known.update(zip(keys, forward(self, images), strict=True))
        return torch.stack([known[key] for key in keys])

    with mock.patch.object(Timm, "forward", recall):
        yield


def sorting(options, X, y, X_test, y_test):
    """Return purity, accuracy and TE on the test images."""
    model = SOCOMClusterer(n_clusters=10, output="embedding", **options).fit(X)
    som, features = model.map_, model.transform(X_test)
    votes = np.zeros((len(som.prototypes_), 10))
    np.add.at(votes, (som.labels_, y), 1)
    matched = linear_sum_assignment(confusion_matrix(model.labels_, y), maximize=True)[1]
    units = som.predict(features)
    return (
        np.mean(votes.argmax(axis=1)[units] == y_test),
        np.mean(matched[model.unit_labels_[units]] == y_test),
        metrics.topographic_error(som, features),
    )


def novelty(options, X, y, X_test, y_test):
    """Return the mean AUROC when trained on one class, and with one left out."""

    def auroc(known):
        model = SOCOMClusterer(**options).fit(X[np.isin(y, known)])
        return roc_auc_score(np.isin(y_test, known), model.score_samples(X_test))

    return (
        np.mean([auroc([label]) for label in range(10)]),
        np.mean([auroc(np.delete(range(10), label)) for label in range(10)]),
    )


def splits(arrays, validate, count):
    """Yield the test split again and again, or fifths of the training split."""
    X, y = arrays[:2]
    for seed in range(count):
        held = np.random.default_rng(seed // 5).permutation(len(y)) % 5 == seed % 5
        yield seed, (X[~held], y[~held], X[held], y[held]) if validate else arrays


def quality(arrays, validate, n_seeds):
    for name, options in MODELS.items():
        found = [
            sorting(options | {"random_state": seed}, *split)
            for seed, split in splits(arrays, validate, n_seeds)
        ]
        print(f"{name}: purity, accuracy, TE {np.mean(found, axis=0).round(3)}")
        print(f"  accuracy by seed {np.round(found, 3)[:, 1]}", flush=True)
    found = [
        novelty({"random_state": s}, *split) for s, split in splits(arrays, validate, 3)
    ]
    print(f"AUROC on one class, and with one left out {np.mean(found, axis=0).round(3)}")


def speed(X):
    backbone = timm.create_model(BACKBONE, pretrained=True, num_classes=0, img_size=224)

    @torch.no_grad()
    def forward(count, batch_size=16):
        for start in range(0, count, batch_size):
            backbone.eval()(torch.rand(min(batch_size, count - start), 3, 224, 224))

    som = SOCOMClusterer(max_iter=1).fit(X[:20])  # imports and compiles
    one = [(timed(som.predict, x[None])[0], timed(forward, 1)[0]) for x in X[:30]]
    print(f"one image: {np.divide(*np.median(one, axis=0)):.2f} times a forward pass")
    with tempfile.TemporaryDirectory() as folder:
        rng = np.random.default_rng(0)
        grain = rng.integers(-8, 9, (3000, 4000, 3))
        for at, image in enumerate(X[:200]):
            large = np.asarray(Image.fromarray(image).resize((4000, 3000))) + grain
            Image.fromarray(large.clip(0, 255).astype(np.uint8)).save(
                Path(folder, f"{at}.jpg")
            )
        for name, given, count in [
            ("1000 images", X[:1000], 1000),
            ("200 JPEGs of 12 megapixels", folder, 200),
        ]:
            seconds, _ = timed(SOCOMClusterer().fit, given)
            ratio = seconds / timed(forward, count)[0]
            print(f"fit on {name}: {seconds:.0f} s, {ratio:.2f} times a pass", flush=True)


def main():
    parser = data.parser(__doc__)
    parser.add_argument("--only", choices=["quality", "speed"])
    parser.add_argument(
        "--validate", action="store_true", help="leave the test split alone"
    )
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    X, y, X_test, y_test = data.pixels(args.data_dir, "cifar10_sample")
    if args.only != "speed":
        with remembering({}):
            quality((X, y.ravel(), X_test, y_test.ravel()), args.validate, args.seeds)
    if args.only != "quality":
        speed(X)


if __name__ == "__main__":
    main()
