//! PEFT's folders, which data/adapters.py wrote with PEFT, and training a decoder.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tensor_core::{Quantization, Result, Tensor, s};
use tensor_models::{Decoder, peft};
use tensor_nn::{Init, Layer, Module, Taps, lora, loss};

use crate::fixture::*;

const CASES: [&str; 6] = ["plain", "patterns", "order", "head", "transposed", "tied"];

fn folder(case: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/models/data/adapters").join(case)
}

fn json_in(path: PathBuf) -> Value {
    serde_json::from_str(&fs::read_to_string(path).unwrap()).unwrap()
}

fn base(case: &str) -> Result<Decoder> {
    decoder(&json_in(folder(case).join("case.json"))["config"])
}

fn ids() -> Tensor {
    Tensor::new([[3i64, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8]], &tensor_cpu::device()).unwrap()
}

#[track_caller]
fn assert_as_peft(model: &Decoder, case: &str) {
    let wanted: Vec<f32> = serde_json::from_value(json_in(folder(case).join("case.json"))["logits"].clone()).unwrap();
    let got = model.forward(&ids()).and_then(|logits| logits.slice(s![0, -1])).unwrap();
    assert_near(&got, &Tensor::new(wanted, got.device()).unwrap(), 2e-5, case);
}

/// `.ci/peft` has PEFT read the folders that this leaves behind.
#[test]
fn pefts_folders_give_its_logits_and_so_do_ours() -> Result<()> {
    for case in CASES {
        let (model, again) = (base(case)?, base(case)?);
        peft::load(&model, folder(case))?;
        assert_as_peft(&model, case);
        let ours = Path::new(env!("CARGO_TARGET_TMPDIR")).join("adapters").join(case);
        peft::save(&model, &ours, None)?;
        assert_eq!(
            json_in(ours.join("adapter_config.json"))["auto_mapping"]["base_model_class"],
            "AutoModelForCausalLM"
        );
        peft::load(&again, &ours)?;
        assert_as_peft(&again, case);
        match case {
            "tied" => assert_refused(lora::merge(&model), "is tied"),
            _ => lora::merge(&model).map(|()| assert_as_peft(&model, case))?,
        }
    }
    Ok(())
}

#[test]
fn a_folder_that_would_give_other_answers_is_refused_and_changes_nothing() -> Result<()> {
    let cases = [
        (json!({"use_dora": true}), "use_dora is set"),
        (json!({"from_the_future": 3}), "from_the_future is set"),
        (json!({"init_lora_weights": "pissa"}), "changes the base model"),
        (json!({"peft_type": "IA3"}), "peft_type is \"IA3\""),
        (json!({"target_modules": ["proj"]}), "target_modules leaves out model.layers.1.self_attn.o_proj"),
        (json!({"target_modules": "o_proj"}), "target_modules leaves out"),
        (json!({"exclude_modules": ["self_attn.o_proj"]}), "exclude_modules leaves out"),
        (json!({"layers_to_transform": 0}), "layers_to_transform leaves out"),
        (json!({"r": 4}), "the config gives it rank 4"),
        (json!({"alpha_pattern": {"(": 2}}), "alpha_pattern"),
    ];
    let (model, edited) = (base("head")?, tempfile::tempdir()?);
    let before = model.forward(&ids())?;
    fs::copy(folder("head").join("adapter_model.safetensors"), edited.path().join("adapter_model.safetensors"))?;
    for (changes, cause) in cases {
        let config = changed(json_in(folder("head").join("adapter_config.json")), changes);
        fs::write(edited.path().join("adapter_config.json"), config.to_string())?;
        assert_refused(peft::load(&model, edited.path()), cause);
    }
    assert!(model.forward(&ids())?.equal(&before)?);

    let config = json_in(folder("head").join("case.json"))["config"].clone();
    let shallow = decoder(&changed(config.clone(), json!({"num_hidden_layers": 1})))?;
    let before = shallow.forward(&ids())?;
    assert_refused(peft::load(&shallow, folder("head")), "belongs to the adapter of no `Linear`");
    assert!(shallow.forward(&ids())?.equal(&before)?);
    let tied = decoder(&changed(config, json!({"tie_word_embeddings": true})))?;
    assert_refused(peft::load(&tied, folder("head")), "was trained apart from it");
    Ok(())
}

#[test]
fn a_save_that_fails_leaves_nothing_behind() -> Result<()> {
    let (model, target) = (base("plain")?, tempfile::tempdir()?);
    peft::load(&model, folder("plain"))?;
    fs::create_dir(target.path().join("adapter_model.safetensors"))?;
    assert!(peft::save(&model, target.path(), None).is_err());
    assert_eq!(fs::read_dir(target.path())?.count(), 1);
    Ok(())
}

#[test]
fn adapters_stay_floats_and_must_be_merged_for_gguf() -> Result<()> {
    let folder = Folder::new(&llama(json!({"hidden_size": 32})))?;
    let (generator, cpu) = (folder.generator()?, tensor_cpu::device());
    let model = generator.decoder();
    lora::add(model, &lora::Config::new(32, ["q_proj"]), &mut Init::random(0, &cpu))?;
    model.quantize(Quantization::Q8_0)?;
    assert_eq!(model.loss(&ids(), None, &ids())?.backward()?.len(), 4);
    assert_refused(folder.gguf(&generator), "merge the adapters");
    lora::merge(model)?;
    assert_near(
        &Decoder::load(folder.gguf(&generator)?, &cpu)?.forward(&ids())?,
        &model.forward(&ids())?,
        1e-4,
        "GGUF",
    );
    Ok(())
}

#[test]
fn the_loss_is_that_of_whole_logits_wherever_the_padding_is() -> Result<()> {
    let (model, cpu) = (
        decoder(&llama(json!({"model_type": "gemma2", "head_dim": 4, "final_logit_softcapping": 2.0})))?,
        tensor_cpu::device(),
    );
    let alone = |ids: &[i64], first: usize| {
        let ids = Tensor::from_slice(ids, [1, ids.len()], &cpu)?;
        let sum = loss::CrossEntropy::new().with_reduction(loss::Reduction::Sum);
        sum.compute(&model.forward(&ids)?.slice(s![0, first - 1..-1])?, &ids.slice(s![0, first..])?)
    };
    let wanted = alone(&[3, 1, 4, 1, 5], 2)?.add(alone(&[9, 2, 6], 1)?)?.div(5.0)?;
    let (ids, mask) = (
        Tensor::new([[3i64, 1, 4, 1, 5], [7, 9, 2, 7, 6]], &cpu)?,
        Tensor::new([[1, 1, 1, 1, 1], [0, 1, 1, 0, 1]], &cpu)?,
    );
    let got = model.loss(&ids, Some(&mask), &Tensor::new([[-100i64, -100, 4, 1, 5], [7, 9, 2, 7, 6]], &cpu)?)?;
    assert_near(&got, &wanted, 1e-5, "loss");
    let (got, wanted) = (got.backward()?, wanted.backward()?);
    model.named_parameters().iter().for_each(|(name, param)| assert_near(&got[param], &wanted[param], 1e-5, name));
    Ok(())
}

#[test]
fn a_table_beside_an_adapter_stays_frozen_and_the_loss_of_halves_is_f32() -> Result<()> {
    let model = base("tied")?;
    model.cast_to(tensor_core::DType::BF16)?;
    peft::load(&model, folder("tied"))?;
    let loss = model.loss(&ids(), None, &ids())?;
    assert_eq!((loss.dtype(), loss.backward()?.len()), (tensor_core::DType::F32, 2));
    Ok(())
}

#[test]
fn a_decoders_blocks_can_be_tapped() -> Result<()> {
    let model = decoder(&llama(json!({})))?;
    let mut taps = Taps::new(&model, ["model.layers.0", "model.layers.1", "model.layers.1.mlp", "model.norm"])?;
    taps.record(|| model.forward(&ids()))?;
    assert_eq!(taps.calls().len(), 4);
    assert!(taps.last("model.layers.0")?.output().equal(taps.last("model.layers.1")?.input())?);
    assert!(taps.last("model.layers.1")?.output().equal(taps.last("model.norm")?.input())?);
    Ok(())
}
