"""Writes pytorch.json: what PyTorch's optimizers and schedules do in the cases of pytorch_test.go.

Run it in this folder, with PyTorch installed.
"""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, optim
from torch.optim import lr_scheduler

STEPS = 6
SAMPLES = 8
# Batch, inputs and outputs of a dense layer.
SIZES = [(2, 5, 3), (40, 5, 3), (16, 701, 403), (1500, 131, 67)]

Maker = Callable[[list[Tensor]], optim.Optimizer]


def group(params: list[Tensor]) -> optim.Optimizer:
    groups = [
        {"params": params[:1], "weight_decay": 0.5},
        {"params": params[1:], "lr": 0.03, "weight_decay": 0},
    ]
    return optim.AdamW(groups, lr=0.002)


OPTIMIZERS: dict[str, Maker] = {
    "sgd": partial(optim.SGD, lr=0.01),
    "sgd_decay": partial(optim.SGD, lr=0.01, weight_decay=0.3),
    "momentum": partial(optim.SGD, lr=0.01, momentum=0.9, dampening=0.25),
    "nesterov": partial(
        optim.SGD, lr=0.01, momentum=0.8, nesterov=True, weight_decay=0.3
    ),
    "adam": partial(optim.Adam, lr=0.002),
    "adam_decay": partial(
        optim.Adam, lr=0.002, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.3
    ),
    "adamw": partial(optim.AdamW, lr=0.002),
    "rmsprop": partial(optim.RMSprop, lr=0.0005),
    "rmsprop_momentum": partial(
        optim.RMSprop, lr=0.0005, alpha=0.9, eps=1e-3, momentum=0.7, weight_decay=0.3
    ),
    "group": group,
    "clip_norm": partial(optim.SGD, lr=0.01),
    "clip_value": partial(optim.SGD, lr=0.01),
}


def wave(phase: int, *shape: int) -> Tensor:
    index = torch.arange(torch.Size(shape).numel(), dtype=torch.int64)
    return (
        ((index * index + 37 * index + 101 * phase) % 1009).double() / 1009 - 0.5
    ).reshape(shape)


def train(name: str, batch: int, inputs: int, outputs: int) -> list[float]:
    weight, bias = (
        (wave(0, outputs, inputs) / 8).requires_grad_(),
        wave(1, outputs).requires_grad_(),
    )
    optimizer = OPTIMIZERS[name]([weight, bias])
    for step in range(STEPS):
        optimizer.zero_grad()
        # Every third step leaves the bias out, so the two step counts differ.
        y = torch.nn.functional.linear(
            wave(2 + step, batch, inputs), weight, None if step % 3 == 1 else bias
        )
        torch.autograd.backward(
            (y - wave(20 + step, batch, outputs)).square().sum() / batch
        )
        if name == "clip_norm":
            torch.nn.utils.clip_grad_norm_([weight, bias], 0.5)
        if name == "clip_value":
            torch.nn.utils.clip_grad_value_([weight, bias], 0.1)
        optimizer.step()
    values = weight.detach().flatten()
    samples = [
        values[i * (len(values) - 1) // (SAMPLES - 1)].item() for i in range(SAMPLES)
    ]
    return [
        *samples,
        values.square().mean().sqrt().item(),
        bias[0].item(),
        bias[-1].item(),
    ]


def factors(
    make: Callable[[optim.Optimizer], lr_scheduler.LRScheduler], losses: list[float]
) -> list[float]:
    optimizer = optim.SGD([torch.zeros(1)], lr=1)
    scheduler, rates = make(optimizer), []
    for loss in losses:
        rates.append(float(optimizer.param_groups[0]["lr"]))
        optimizer.step()
        if isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
            scheduler.step(loss)
        else:
            scheduler.step()
    return rates


def warm_cosine(optimizer: optim.Optimizer) -> lr_scheduler.LRScheduler:
    warmup = lr_scheduler.LinearLR(optimizer, 1 / 4, total_iters=3)
    return lr_scheduler.SequentialLR(
        optimizer, [warmup, lr_scheduler.CosineAnnealingLR(optimizer, 7, 0.1)], [4]
    )


def main() -> None:
    results = {
        f"{name}/{b}x{i}x{o}": train(name, b, i, o)
        for name in OPTIMIZERS
        for b, i, o in SIZES
    }
    losses = [5, 4, 4, 3.9999, 3, 3, 3.5, 3, 3, 3, 2, 2]
    results["step"] = factors(lambda o: lr_scheduler.StepLR(o, 3, 0.5), losses)
    results["warm_cosine"] = factors(warm_cosine, losses)
    results["plateau"] = factors(
        lambda o: lr_scheduler.ReduceLROnPlateau(o, patience=1, min_lr=0.005), losses
    )
    lines = [
        f"{json.dumps(key)}: {json.dumps([float(f'{v:.13g}') for v in row])}"
        for key, row in results.items()
    ]
    Path("pytorch.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
