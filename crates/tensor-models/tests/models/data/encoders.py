"""Completes encoders.jsonl: for each config, Transformers' or timm's output and the size of its gradient."""

import json
import tempfile
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from decoders import read, values, write
from safetensors.torch import load_file, save_file

# Long enough to reach the buckets of far positions.
IDS = torch.tensor([[(7 * i * i + 3) % 9 + 3 for i in range(19)] + [2], [5, 4, 9, 6, 2] + [1] * 15])
MASK = (IDS != 1).long()
TARGET = torch.tensor([[0, 5, 7], [0, 3, 3]])


def filled(weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """As `fill` in encoder_fixture.rs does it."""
    floats = {name: values(name, tensor.shape) for name, tensor in weights.items() if tensor.is_floating_point()}
    return weights | {name: tensor.abs() + 2 if "running_var" in name else tensor for name, tensor in floats.items()}


def network(config: dict[str, Any]) -> Any:
    if "architecture" in config:
        model = timm.create_model(config["architecture"], **config["model_args"])
        model.load_state_dict(filled(model.state_dict()))
        return model.eval()
    kind = getattr(transformers, config["architectures"][0])
    with tempfile.TemporaryDirectory() as folder:
        config_file, weights = Path(folder, "config.json"), Path(folder, "model.safetensors")
        config_file.write_text(json.dumps(config))
        kind(transformers.AutoConfig.from_pretrained(folder)).save_pretrained(folder)
        config_file.write_text(json.dumps(config))
        save_file(filled(load_file(weights)), weights)
        model = kind.from_pretrained(folder)
    if config["model_type"] == "whisper":
        # Its class freezes this table, and loading forgets that.
        model.model.encoder.embed_positions.requires_grad_(False)
    return model


def output(case: dict[str, Any], model: Any) -> torch.Tensor:
    signal = values("signal", torch.Size(case.get("signal", []))).double()
    if case["kind"] == "picture":
        result = model(signal)
        return torch.as_tensor(getattr(result, "logits", result))
    if case["kind"] == "clip":
        return torch.as_tensor(model(input_ids=IDS, attention_mask=MASK, pixel_values=signal).logits_per_image)
    if case["kind"] == "whisper":
        return torch.as_tensor(model(signal, decoder_input_ids=TARGET).logits[:, -1])
    if case["kind"] == "t5":
        return torch.as_tensor(model(IDS, MASK, decoder_input_ids=TARGET).logits[:, -1])
    result = model(IDS, attention_mask=MASK)
    logits = torch.stack([result.start_logits, result.end_logits], -1) if "start_logits" in result else result.logits
    return torch.as_tensor(logits[:, 3] if logits.ndim == 3 else logits)


def answers(case: dict[str, Any]) -> dict[str, Any]:
    model = network(case["config"]).double()
    result = output(case, model)
    torch.autograd.backward((result * values("probe", result.shape)).sum())
    squares = sum(float(param.grad.square().sum()) for param in model.parameters() if param.grad is not None)
    return {"output": [round(value, 6) for value in result.flatten().tolist()], "gradient": round(squares**0.5, 6)}


if __name__ == "__main__":
    write("encoders.jsonl", [case | answers(case) for case in read("encoders.jsonl")])
