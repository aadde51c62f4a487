"""The `export` command: a checkpoint's deterministic policy, as a file that runs without rollforge."""

import contextlib
import importlib.util
import io
import json
import logging
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export import Dim

from rollforge.cli.flags import user_path
from rollforge.cli.settings import SettingsParser, config_for
from rollforge.common.errors import require
from rollforge.common.io.files import replacing
from rollforge.envs.factories.around_policy import AroundPolicy
from rollforge.modules.core.standalone import StandalonePolicy
from rollforge.training.config.config import Config
from rollforge.training.policy import restore_policy
from rollforge.training.task_record import trained_controller


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


class _Surrounded(nn.Module):
    """A policy with the part of its controller that the env has computed in training."""

    def __init__(self, policy: StandalonePolicy, around: AroundPolicy) -> None:
        super().__init__()
        self.policy = policy
        self._around = around
        self.examples = policy.examples | {name: torch.zeros(2, size) for name, size in around.sizes.items()}
        self.output_names = list(around(torch, self._act, self.examples))

    def _act(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        outputs = self.policy(*(inputs[name] for name in self.policy.examples))
        return dict(zip(self.policy.output_names, outputs, strict=True))

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(self._around(torch, self._act, dict(zip(self.examples, tensors, strict=True))).values())


def _serialize(policy: StandalonePolicy | _Surrounded, onnx: bool, metadata: dict[str, str]) -> bytes:
    examples = tuple(policy.examples.values())
    batch = Dim("batch", max=2**20)
    with _quietly(), torch.no_grad():
        shapes = (tuple({0: batch} for _ in examples),)
        program = torch.export.export(policy, examples, dynamic_shapes=shapes)
        for node in program.graph.nodes:  # both formats would keep it, and it has this machine's paths
            node.meta.pop("stack_trace", None)
        if onnx:
            names = list(policy.examples)
            model = torch.onnx.export(
                program, input_names=names, output_names=policy.output_names, verbose=False
            )
            assert model is not None
            for onnx_node in model.model.graph.all_nodes():
                onnx_node.metadata_props.clear()
            model.model.metadata_props.update(metadata)
            return bytes(model.model_proto.SerializeToString())
        file = io.BytesIO()
        torch.export.save(program, file, extra_files=metadata)
        return file.getvalue()


def export_policy(config: Config, path: Path) -> None:
    """Write a new .onnx or .pt2 file, and list its inputs and outputs."""
    require(path.suffix in (".onnx", ".pt2"), f"--out must end in .onnx or .pt2, but is {path}")
    require(not path.exists(), f"{path} exists, and nothing is ever overwritten: choose another --out")
    require(
        path.suffix != ".onnx" or importlib.util.find_spec("onnxscript"),
        "ONNX needs an extra: in the checkout, run pip install '.[export]'",
    )
    model = restore_policy(config, plays=False)
    alone = StandalonePolicy(model.requires_grad_(False)).eval()
    controller = trained_controller(config.checkpoint, model)
    around = model.data.factory.around_policy(controller)
    policy, controller = (
        (_Surrounded(alone, around).eval(), around.controller) if around else (alone, controller)
    )
    with torch.no_grad():
        outputs = dict(zip(policy.output_names, policy(*policy.examples.values()), strict=True))
    metadata = {"controller": json.dumps(controller)} if controller else {}
    data = _serialize(policy, path.suffix == ".onnx", metadata)
    with replacing(path) as file:
        file.write(data)
    print(f"Wrote {path}.")
    for role, tensors in (("input", policy.examples), ("output", outputs)):
        for name, tensor in tensors.items():
            shape = ", ".join(["batch", *map(str, tensor.shape[1:])])
            print(f"  {role:<6} {name}: {str(tensor.dtype).removeprefix('torch.')} [{shape}]")
    if controller:
        print(f"  metadata controller: JSON with {', '.join(controller)}")


def export(arguments: Sequence[str]) -> None:
    parser = SettingsParser("export", "--ckpt_path FILE --out FILE [flags]", ["--ckpt_path", "--run.trust"])
    parser.add_argument("--out", type=user_path, required=True, help="a new file that ends in .onnx or .pt2")
    options, settings = parser.parse(arguments)
    export_policy(config_for("export", [*settings, ("trainer.accelerator", "cpu")]), options.out)
