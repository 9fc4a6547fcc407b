"""Does a change pay? Run jobs on the working tree and on a commit, with the same seeds.

Each version has a process of its own. Timed jobs take turns; the others run side by side.
"""

import io
import multiprocessing
import subprocess
import sys
import tarfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from scipy.stats import sem
from threadpoolctl import threadpool_limits

from benchmarks import data

ROOT = Path(__file__).parents[1]
BAD_REGRET = 0.1


def exported(commit):
    """Return a folder with a commit's package. It stays, and so do its compiled kernels."""

    def git(*args):
        return subprocess.check_output(["git", *args], cwd=ROOT)

    name = git("rev-parse", "--verify", f"{commit}^{{commit}}").decode().strip()
    folder = ROOT / ".compare_cache" / name
    if not folder.exists():
        with tarfile.open(fileobj=io.BytesIO(git("archive", name, "sksom"))) as archive:
            archive.extractall(folder)
    return folder


def use(*folders):
    sys.path[:0] = [str(folder) for folder in folders if folder]
    warnings.simplefilter("ignore")


def measure(job, seed, args):
    """sksom is imported only here, once `use` has chosen the version."""
    from benchmarks.jobs import JOBS

    with threadpool_limits(None if is_timed(job) else 1):
        return JOBS[job](seed, args.data_dir) if job in JOBS else trial(job, seed)


def trial(job, seed):
    from jobs import JOBS

    _, scores, others = JOBS[job](seed)
    ours = scores.pop("sksom")
    regret = max(scores.values()) - ours
    return {"score": ours, "regret": regret, "bad trials": regret > BAD_REGRET, **others}


def is_timed(job):
    return job.startswith("time-")


def pairs(pools, job, args):
    for seed in range(args.first_seed, args.first_seed + args.seeds):
        pair = []
        for pool in pools:
            pair.append(pool.submit(measure, job, seed, args))
            if is_timed(job):
                pair[-1].result()
        yield pair


def main():
    parser = data.parser(__doc__)
    parser.add_argument("commit")
    parser.add_argument("jobs", nargs="+", help="from benchmarks/jobs.py, or --trials")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument(
        "--trials",
        type=Path,
        help="a folder whose jobs.py has JOBS: functions from a seed to a description, the "
        "scores of 'sksom' and its rivals, and other measures",
    )
    args, spawn = parser.parse_args(), multiprocessing.get_context("spawn")
    pools = [
        ProcessPoolExecutor(1, spawn, use, [folder, args.trials])
        for folder in (exported(args.commit), ROOT)
    ]
    print(f"| Job | Measure | {args.commit} | Now | Difference | Standard error |")
    print("|---" * 6 + "|")
    for job in args.jobs:
        runs = [[run.result() for run in pair] for pair in list(pairs(pools, job, args))]
        for name in runs[0][0]:
            then, now = np.array([[run[name] for run in pair] for pair in runs], float).T
            print(
                f"| {job} | {name} | {then.mean():.4g} | {now.mean():.4g} "
                f"| {np.mean(now - then):+.2g} | {sem(now - then):.2g} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
