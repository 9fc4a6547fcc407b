"""The torch back end beside fastersom, on the best device that is present."""

from functools import partial

import torch

from benchmarks import data, peers
from benchmarks.speed import compare_fits
from sksom._base.devices import find_device

WORKLOADS = {
    "mnist-10x10": (60_000, 784, 10),
    "mnist-30x30": (60_000, 784, 30),
    "30x30": (500_000, 32, 30),
    "100x100": (500_000, 32, 100),
    "200x200": (5_000_000, 60, 200),
}


def main():
    parser = data.parser(__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument(
        "--only", nargs="+", choices=WORKLOADS, help="on a CPU, 200x200 takes hours"
    )
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    device = find_device(args.device)
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else device)
    libraries = {
        "sksom": partial(peers.fit_sksom, backend="torch", device=str(device)),
        "fastersom": partial(peers.fit_fastersom, device=device),
    }
    print("| Workload | Library | Seconds | / sksom's | QE | TE |\n" + "|---" * 6 + "|")
    for name in args.only or WORKLOADS:
        n_rows, n_features, side = WORKLOADS[name]
        if name.startswith("mnist"):
            rows = data.images(args.data_dir, "mnist")[::2]
        else:
            rows = data.tall(n_rows, n_features)
        compare_fits(
            f"{n_rows:,} x {n_features}, {name}", *rows, side, libraries, args.seeds
        )


if __name__ == "__main__":
    main()
