"""Writes the folders in adapters/ with PEFT, each with the base's config and the logits that PEFT then gives.

With a folder as its argument, it instead checks that PEFT reads the adapters that the tests wrote there.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from decoders import IDS, values
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

SIZES = {"vocab_size": 12, "max_position_embeddings": 16, "num_attention_heads": 2, "num_hidden_layers": 2}
LLAMA = SIZES | {"model_type": "llama", "hidden_size": 8, "intermediate_size": 12, "tie_word_embeddings": False}
GPT2 = {"model_type": "gpt2", "vocab_size": 12, "n_positions": 16, "n_embd": 8, "n_head": 2, "n_layer": 2}
PATTERNS = {"rank_pattern": {"up_proj": 3}, "alpha_pattern": {r"layers\.1\..*_proj": 5}, "use_rslora": True}
ORDER = {"rank_pattern": {"v_proj": 3, ".*": 1}, "alpha_pattern": {"v_proj": 2, "layers.0.*": 30}}
CASES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "plain": (LLAMA, {"target_modules": ["q_proj", "v_proj"], "lora_dropout": 0.1}),
    "patterns": (LLAMA, {"target_modules": r".*\.(up_proj|1\.self_attn\.k_proj)", **PATTERNS}),
    "order": (LLAMA, {"target_modules": ["q_proj", "v_proj"], **ORDER}),
    "head": (LLAMA, {"target_modules": ["o_proj"], "layers_to_transform": [1], "modules_to_save": ["lm_head"]}),
    "transposed": (GPT2, {"target_modules": ["c_attn", "c_fc"], "fan_in_fan_out": True, "bias": "all"}),
    "tied": (GPT2, {"target_modules": ["lm_head"]}),
}


def base(config: dict[str, Any]) -> Any:
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config), dtype=torch.float32)
    for name, param in model.named_parameters():
        param.data.copy_(values(name, param.shape))
    return model


def logits(model: Any) -> list[float]:
    return [round(logit, 6) for logit in model.eval()(torch.tensor([IDS])).logits[0, -1].tolist()]


def write(folder: Path) -> None:
    for case, (config, settings) in CASES.items():
        model = get_peft_model(base(config), LoraConfig(r=2, lora_alpha=3, **settings))
        for name, param in model.named_parameters():
            if param.requires_grad:
                param.data.copy_(values(name, param.shape))
        model.save_pretrained(str(folder / case))
        (folder / case / "README.md").unlink()
        (folder / case / "case.json").write_text(json.dumps({"config": config, "logits": logits(model)}) + "\n")


def check(ours: Path, theirs: Path) -> None:
    for case, (config, _) in CASES.items():
        wanted = json.loads((theirs / case / "case.json").read_text())["logits"]
        torch.testing.assert_close(logits(PeftModel.from_pretrained(base(config), ours / case)), wanted, atol=1e-5, rtol=0)
        print(f"PEFT reads {case}")


if __name__ == "__main__":
    kept = Path(__file__).with_name("adapters")
    if len(sys.argv) > 1:
        check(Path(sys.argv[1]), kept)
    else:
        write(kept)
