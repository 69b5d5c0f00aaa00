"""QLoRA with bitsandbytes, whose packed 4-bit codes can pass for floats, and for NaNs."""

import numpy as np
import pytest
import torch
import transformers

from beholder_hooks import Beholder, read_run
from beholder_hooks.cli.main import main

pytest.importorskip("bitsandbytes")
LAYER = "model.layers.0.mlp.up_proj"


@pytest.fixture(params=[torch.bfloat16, torch.uint8], ids=str)
def model(request, tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 128}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, **sizes)).save_pretrained(tmp_path / "base")
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_quant_storage=request.param
    )
    settings = {"quantization_config": config, "dtype": torch.bfloat16, "device_map": "cpu"}
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base", **settings)
    assert request.param == torch.uint8 or any(each.isnan().any() for each in model.parameters())
    return model


def test_a_healthy_run_has_no_finding_and_a_sick_one_is_not_blamed_on_the_codes(logdir, model):
    import peft

    codes = model.get_submodule(LAYER).weight.data.view(torch.uint8).flatten().numpy().copy()
    model = peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["up_proj"])).train()
    optimizer, tokens = torch.optim.AdamW(model.parameters(), 1e-3), torch.randint(50, (4, 8))
    with Beholder(logdir, model, strict=True) as beholder:
        for step in range(8):
            optimizer.zero_grad()
            (loss := model(input_ids=tokens, labels=tokens * 0 - 100 if step == 7 else tokens).loss).backward()
            optimizer.step()
            beholder.update(loss=loss)
    run = read_run(logdir)
    assert [(each.first_step, "was ignored" in each.message) for each in run.findings()] == [(7, True)]
    section = run.frame(0)[f"weights/base_model.model.{LAYER}.base_layer.weight"]
    assert section.dtype == "uint8" and "nf4 codes of [128, 64]" in section.notes[0]
    np.testing.assert_array_equal(section.sample, codes[section.ranges[0]])


@pytest.mark.parametrize("name", ["saved", "saved.pt"])
def test_inspect_calls_the_codes_what_they_are(tmp_path, capsys, model, name):
    model.save_pretrained(tmp_path / "saved"), torch.save(model.state_dict(), tmp_path / "saved.pt")
    assert main(["inspect", "--trusted", str(tmp_path / name)]) == 0
    assert "Quantized" in capsys.readouterr().out
