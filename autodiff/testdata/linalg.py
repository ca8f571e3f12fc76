"""Writes linalg.json: PyTorch's values and gradients for Solve, Cholesky and LogDet."""

import json
from collections.abc import Callable
from pathlib import Path

import torch

OPS: dict[str, Callable[..., torch.Tensor]] = {
    "Solve": torch.linalg.solve,
    "Cholesky": torch.linalg.cholesky,
    "LogDet": torch.logdet,
}

CASES: list[tuple[str, list[list[int]]]] = [
    ("Solve", [[3, 3], [3]]),
    ("Solve", [[3, 3], [3, 3]]),
    ("Solve", [[2, 2, 2], [2, 2]]),
    ("Solve", [[3, 2, 2], [2]]),
    ("Solve", [[3, 2, 2], [2, 1]]),
    ("Solve", [[2, 2], [2, 3, 2, 2]]),
    ("Solve", [[2, 1, 2, 2], [3, 2, 1]]),
    ("Solve", [[1, 1], [1]]),
    ("Solve", [[0, 0], [0]]),
    ("Solve", [[0, 0], [2, 0, 3]]),
    ("Solve", [[2, 2], [2, 0]]),
    ("Solve", [[0, 2, 2], [2]]),
    *[
        (op, [shape])
        for op in ("Cholesky", "LogDet")
        for shape in ([4, 4], [2, 3, 3], [1, 1], [0, 0], [2, 0, 0], [0, 2, 2])
    ],
]


def dump(x: torch.Tensor) -> dict[str, list[int] | list[float]]:
    return {"shape": list(x.shape), "values": x.flatten().tolist()}


def draw(shape: list[int]) -> torch.Tensor:
    """Returns sixteenths, which are short to print and exact in float32."""
    return torch.randint(-16, 17, shape, dtype=torch.float64) / 16


def case(op: str, shapes: list[list[int]]) -> str:
    inputs = [draw(shape) for shape in shapes]
    # Regular but not symmetric, which shows the triangle that Cholesky reads.
    inputs[0] += 4 * torch.eye(shapes[0][-1])
    if op == "Solve":  # so that the factorization has rows to swap
        inputs[0] = inputs[0].flip(-2)
    value = OPS[op](*[x.requires_grad_() for x in inputs])
    weights = draw(list(value.shape))
    gradients = torch.autograd.grad(value, inputs, weights)
    return json.dumps(
        {
            "op": op,
            "inputs": [dump(x) for x in inputs],
            "value": dump(value),
            "weights": dump(weights),
            "gradients": [dump(g) for g in gradients],
        }
    )


if __name__ == "__main__":
    torch.manual_seed(1)
    lines = ",\n".join(case(op, shapes) for op, shapes in CASES)
    Path(__file__).with_suffix(".json").write_text(f"[\n{lines}\n]\n")
