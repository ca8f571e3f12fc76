"""One rank of the gpt workload under DistributedDataParallel, started by Open MPI's mpirun.

Its arguments are SECONDS, BATCH-SCALE and a new file where the ranks meet. Rank 0 prints one reply.
"""

import json
import os
import statistics
import sys
import time

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

import protocol
from torch_train import model_and_input, trainer

WARMUP_STEPS = 3


def main(seconds: float, batch_scale: int, meeting: str) -> None:
    rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
    ranks = int(os.environ["OMPI_COMM_WORLD_SIZE"])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    distributed.init_process_group(
        "gloo", f"file://{meeting}", world_size=ranks, rank=rank
    )
    torch.manual_seed(1)
    model, x = model_and_input("gpt", protocol.BATCHES["gpt"] * batch_scale)
    params = sum(p.numel() for p in model.parameters())
    if ranks > 1:
        model = DistributedDataParallel(model, gradient_as_bucket_view=True)
    step = trainer("gpt", model, x)
    protocol.time_steps(step, WARMUP_STEPS)
    samples: list[float] = []
    done, end = torch.zeros(1), time.perf_counter() + seconds
    while not done.item():
        took, loss = protocol.time_steps(step, 1)
        samples.append(took * 1e6)
        done.fill_(len(samples) >= protocol.MIN_SAMPLES and time.perf_counter() >= end)
        distributed.all_reduce(done)
    if rank == 0:
        micros = statistics.median_high(samples)
        print(json.dumps({"params": params, "value": loss.item(), "micros": micros}))
    distributed.destroy_process_group()


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    main(float(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
