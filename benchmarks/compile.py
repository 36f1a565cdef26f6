"""Compiles the examples' training steps with Google's TPU compiler, through `tpustack check --compile`:

.venv/bin/python -m benchmarks.compile [EXAMPLE...] [ACCELERATOR...]

A large case takes minutes, and is then cached. Exits 1 if a case misses a target.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from tpustack.spec.catalog import accelerators
from workloads.checks import Hardware
from workloads.electra import params as electra_params
from workloads.electra.settings import Pretrain, Shape
from workloads.t2t.hparams_sets import SETS

ROOT = Path(__file__).resolve().parents[1]
ACCELERATORS = ("v3-8", "v4-8", "v5e-8", "v6e-8", "v5e-16")
MOST_RATIO, LEAST_BFLOAT16, LEAST_DONATED = 1.15, 0.99, 0.99

# The analytic counts take a multiply-add as 2 FLOPs, and the backward pass as twice the forward one. They count only
# the products of the published architecture: no elementwise work, optimizer, or product that stands in for a gather.


def mnist(params: dict[str, Any], batch: int, devices: int) -> float:
    """The `cnn`. Its first layer needs no gradient for its input."""
    first, rest = 24 * 24 * 25 * 16, 8 * 8 * 25 * 16 * 32 + 4 * 4 * 32 * 128 + 128 * 10
    return 2 * batch * (2 * first + 3 * rest)


def electra(params: dict[str, Any], batch: int, devices: int, length: int = 128) -> float:
    recipe = electra_params.parse(params, Hardware("tpu", devices))
    assert isinstance(recipe, Pretrain) and recipe.vocab_size
    main = recipe.shape(recipe.vocab_size)
    generator = recipe.generator_shape(main)

    def encoder(shape: Shape) -> int:
        hidden = shape.hidden_size
        projection = shape.embedding_size * hidden if shape.embedding_size != hidden else 0
        layer = 4 * hidden**2 + 2 * hidden * shape.intermediate_size + 2 * length * hidden
        return projection + shape.num_hidden_layers * layer

    token = encoder(main) + encoder(generator) + main.hidden_size * (main.hidden_size + 1)
    prediction = main.embedding_size * (generator.hidden_size + main.vocab_size)
    return 6 * batch * (length * token + recipe.predictions(length) * prediction)


def transformer(params: dict[str, Any], batch: int, devices: int, vocab_size: int = 2**8) -> float:
    """`batch` is one device's tokens on each side. The vocabulary is that of examples/t2t_problem."""
    h = SETS[params["hparams_set"]]
    hidden = h["hidden_size"]
    attention, feed_forward = 4 * hidden**2 + 2 * h["max_length"] * hidden, 2 * hidden * h["filter_size"]
    return 6 * batch * devices * (h["num_hidden_layers"] * (3 * attention + 2 * feed_forward) + hidden * vocab_size)


EXAMPLES = {"mnist": mnist, "electra-base": electra, "t2t-custom-problem": transformer}


def compiled(example: str, name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The example's parameters and report, with only the machine changed."""
    accelerator = accelerators.parse(name)
    config = YAML(typ="safe").load(ROOT / "examples" / f"{example}.yaml")["config"]
    config |= {"tpustack:accelerator": name, "gcp:zone": accelerator.zones[0]}
    if "num_tpu_cores" in (params := config["tpustack:params"]):
        params["num_tpu_cores"] = accelerator.devices
    if config.pop("tpustack:git", None):
        config["tpustack:workdir"] = str(ROOT / "examples")
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, f"{example}.yaml")).write_text(json.dumps({"config": config}))
        command = [str(Path(sys.executable).with_name("tpustack")), "check", str(path), "--compile", "--json"]
        answer = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)
    if not answer["ok"]:
        sys.exit(f"{example} on {name}: {answer['problems']}")
    return params, answer["compiled"][0]


def row(example: str, name: str) -> bool:
    params, report = compiled(example, name)
    analytic = EXAMPLES[example](params, report["batchSize"], accelerators.parse(name).devices)
    ratio, donated = report["flopsPerStep"] / analytic, report["donatedPerChip"] / report["outputsPerChip"]
    met = ratio <= MOST_RATIO and report["bfloat16Share"] >= LEAST_BFLOAT16 and donated >= LEAST_DONATED
    cells = (
        f"`{example}`",
        name,
        f"{report['memoryPerChip'] / 2**30:.3g} of {report['usablePerChip'] / 2**30:.1f}",
        f"{report['flopsPerStep'] / 1e9:,.1f}",
        f"{ratio:.3f}",
        f"{report['bfloat16Share']:.1%}",
        f"{donated:.1%}",
        "met" if met else "**missed**",
    )
    print(f"| {' | '.join(cells)} |", flush=True)
    return met


if __name__ == "__main__":
    examples = [each for each in sys.argv[1:] if each in EXAMPLES] or list(EXAMPLES)
    names = [each for each in sys.argv[1:] if each not in EXAMPLES] or list(ACCELERATORS)
    print("| Example | TPU | GiB a chip | GFLOP a step | Over analytic | bfloat16 | Donated | Targets |")
    print("|---" * 8 + "|")
    verdicts = [row(example, name) for example in examples for name in names]
    sys.exit(not all(verdicts))
