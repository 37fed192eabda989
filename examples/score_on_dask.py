"""Score a folder of .npy files on a Dask cluster.

    pip install "dask[distributed]"
    python score_on_dask.py MODEL INPUTS OUTPUTS [--scheduler tcp://HOST:8786]

Each INPUTS/x.npy is one input of the model, and becomes OUTPUTS/x.npz. Only this process reads and
writes files, so the workers need nncompiler and nothing else.
"""

import argparse
from itertools import islice
from pathlib import Path

import numpy as np
from dask.distributed import Client, LocalCluster, as_completed

import nncompiler as nnc

IN_FLIGHT = 256
"""How many arrays the cluster holds at once."""


def score(model, array):
    results = model(array)
    return results if isinstance(results, tuple) else (results,)


def score_folder(client, model, inputs, outputs):
    # The model is pickled once for each worker, and not once for each task.
    shared = client.scatter(model, broadcast=True, hash=False)
    paths = iter(sorted(inputs.glob("*.npy")))
    while batch := list(islice(paths, IN_FLIGHT)):
        arrays = client.scatter([np.load(path) for path in batch], hash=False)
        tasks = [client.submit(score, shared, array) for array in arrays]
        sources = dict(zip(tasks, batch, strict=True))
        for task, results in as_completed(tasks, with_results=True):
            np.savez(outputs / f"{sources[task].stem}.npz", *results)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name in ("model", "inputs", "outputs"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--scheduler", help="its address; default: a cluster on this machine")
    parser.add_argument("--workers", type=int, default=2, help="for a cluster on this machine")
    arguments = parser.parse_args()
    if not any(arguments.inputs.glob("*.npy")):
        parser.error(f"no .npy files in {arguments.inputs}")

    model = nnc.compile(arguments.model)
    arguments.outputs.mkdir(parents=True, exist_ok=True)
    if arguments.scheduler:
        with Client(arguments.scheduler) as client:
            score_folder(client, model, arguments.inputs, arguments.outputs)
        return
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=arguments.workers, scheduler_kwargs={"dashboard": False}, **local
        ) as cluster,
        Client(cluster) as client,
    ):
        score_folder(client, model, arguments.inputs, arguments.outputs)


if __name__ == "__main__":
    main()
