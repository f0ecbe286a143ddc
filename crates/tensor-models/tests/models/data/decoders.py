"""Writes decoders.jsonl and templates.jsonl: what Transformers answers for each config and each chat template."""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.utils.chat_template_utils import render_jinja_template

HERE = Path(__file__).parent
IDS = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8]


def values(name: str, shape: torch.Size) -> torch.Tensor:
    """The same numbers as `values` in fixture.rs. They depend on the name, so a wrong name gives a wrong answer."""
    seed = 0
    for byte in name.encode():
        seed = (seed * 31 + byte) % 10007
    index = torch.arange(shape.numel(), dtype=torch.float64)
    offset = 1.0 if "norm" in name or "ln_" in name else 0.0
    return (offset + 0.4 * torch.sin(seed + index * index * 0.37)).reshape(shape).float()


def last_logits(config: dict[str, Any]) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        config_file, weights = Path(folder, "config.json"), Path(folder, "model.safetensors")
        config_file.write_text(json.dumps(config))
        AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder)).save_pretrained(folder)
        config_file.write_text(json.dumps(config))
        save_file({name: values(name, tensor.shape) for name, tensor in load_file(weights).items()}, weights)
        model = AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
        )
        return [round(logit, 6) for logit in model(torch.tensor([IDS])).logits[0, -1].tolist()]


def rendered(case: dict[str, Any]) -> str:
    messages = [{"role": role, "content": content} for role, content in case["messages"]]
    texts, _ = render_jinja_template(
        [messages], chat_template=case["template"], add_generation_prompt=True, **case["variables"]
    )
    return str(texts[0])


def read(name: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (HERE / name).read_text(encoding="utf-8").splitlines()]


def write(name: str, cases: list[dict[str, Any]]) -> None:
    (HERE / name).write_text("".join(json.dumps(case, ensure_ascii=False) + "\n" for case in cases), encoding="utf-8")


if __name__ == "__main__":
    write("decoders.jsonl", [case | {"logits": last_logits(case["config"])} for case in read("decoders.jsonl")])
    write("templates.jsonl", [case | {"text": rendered(case)} for case in read("templates.jsonl")])
