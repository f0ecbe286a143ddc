//! Runs the program on a tiny model, whose tokens are letters.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;
use tensor_core::{Result, Tensor};
use tensor_models::{Decoder, GenerationOptions, Generator, Message, peft};
use tensor_nn::{Init, Layer, Module, loss};

const LETTERS: &str = "abcdefghijklmnopqrstuvwxyz<>:";
const END: usize = LETTERS.len();
const TEMPLATE: &str = "{% for m in messages %}<{{ m.role[0] }}>{{ m.content }}<|e|>{% endfor %}\
                        {% if add_generation_prompt %}<a>{% endif %}";

fn line(turns: &[&str]) -> String {
    let roles = ["user", "assistant"].into_iter().cycle();
    let messages: Vec<_> = roles.zip(turns).map(|(role, content)| json!({"role": role, "content": content})).collect();
    json!({ "messages": messages }).to_string()
}

fn lessons() -> String {
    [line(&["cat", "meow"]), line(&["dog", "woof", "cow", "moo"]), line(&["owl", "hoot"])].join("\n")
}

struct Workspace(TempDir);

impl Workspace {
    fn new(template: &str, data: impl AsRef<[u8]>) -> Result<Workspace> {
        let folder = tempfile::tempdir()?;
        let config = json!({
            "model_type": "llama", "vocab_size": END + 1, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2,
            "num_attention_heads": 4, "max_position_embeddings": 64, "initializer_range": 0.2, "eos_token_id": END,
        });
        let vocabulary: serde_json::Map<_, _> = LETTERS.chars().zip(0..).map(|(c, id)| (c.into(), id.into())).collect();
        let end = json!({
            "id": END, "content": "<|e|>", "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        });
        let model = json!({"type": "BPE", "vocab": vocabulary, "merges": []});
        let tokenizer = json!({"version": "1.0", "added_tokens": [end], "decoder": {"type": "Fuse"}, "model": model});
        let network = Decoder::from_config(&config.to_string(), &mut Init::random(0, &tensor_cpu::device()))?;
        tensor_io::save(folder.path().join("model.safetensors"), &network.state_dict())?;
        fs::write(folder.path().join("config.json"), config.to_string())?;
        fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string())?;
        fs::write(folder.path().join("chat_template.jinja"), template)?;
        fs::write(folder.path().join("data.jsonl"), data)?;
        Ok(Workspace(folder))
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    /// Stdout, or after a failure stderr.
    fn run(&self, flags: &str) -> std::result::Result<String, String> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_finetune"));
        let output =
            command.current_dir(self.path()).args(["data.jsonl", "--model", "."]).args(flags.split(' ')).output();
        let output = output.expect("the program starts");
        let text = |bytes: Vec<u8>| String::from_utf8(bytes).expect("it writes text");
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    fn losses(&self, flags: &str) -> Vec<f64> {
        self.run(flags).unwrap().lines().map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
    }

    /// The mean loss of the last `count` tokens of each text, from whole logits.
    fn loss_of(&self, texts: &[(&str, usize)]) -> Result<f64> {
        let (cpu, mut losses) = (tensor_cpu::device(), Vec::new());
        let model = Generator::load(self.path(), &cpu)?;
        for &(text, count) in texts {
            let ids = Tensor::new(vec![model.tokens(text)?.into_iter().map(i64::from).collect::<Vec<_>>()], &cpu)?;
            let (logits, start) = (model.decoder().forward(&ids)?.select(0, 0)?, ids.numel() - count);
            let each = loss::CrossEntropy::new().with_reduction(loss::Reduction::None);
            losses
                .push(each.compute(&logits.narrow(0, start - 1, count)?, &ids.select(0, 0)?.narrow(0, start, count)?)?);
        }
        Ok(Tensor::cat(&losses, 0)?.mean(..)?.item::<f32>()?.into())
    }
}

#[test]
fn the_loss_is_that_of_the_answers_alone_however_they_are_batched() -> Result<()> {
    let workspace = Workspace::new(TEMPLATE, lessons())?;
    let wanted = workspace.loss_of(&[
        ("<u>cat<|e|><a>meow<|e|>", 5),
        ("<u>dog<|e|><a>woof<|e|>", 5),
        ("<u>dog<|e|><a>woof<|e|><u>cow<|e|><a>moo<|e|>", 4),
        ("<u>owl<|e|><a>hoot<|e|>", 5),
    ])?;
    let padded = workspace.losses("--steps 4 --lr 0.01 --batch-size 3 --validation data.jsonl --output padded");
    assert!((padded[0] - wanted).abs() < 1e-5 && (padded[1] - wanted).abs() < 1e-5, "{padded:?} against {wanted}");
    let accumulated = workspace.losses("--steps 4 --lr 0.01 --batch-size 1 --accumulate 3 --validation data.jsonl");
    assert!(padded.len() == 6 && padded[5] < padded[0] - 0.1);
    assert!(padded.iter().zip(&accumulated).all(|(a, b)| (a - b).abs() < 1e-4), "{padded:?} against {accumulated:?}");
    Ok(())
}

#[test]
fn an_answer_that_the_template_later_hides_is_learnt_as_it_would_be_written() -> Result<()> {
    let forgetful = TEMPLATE.replace("m.content", "m.content if m.role == 'user' or loop.last else ':'");
    let workspace = Workspace::new(&forgetful, line(&["dog", "woof", "cow", "moo"]))?;
    let wanted =
        workspace.loss_of(&[("<u>dog<|e|><a>woof<|e|>", 5), ("<u>dog<|e|><a>:<|e|><u>cow<|e|><a>moo<|e|>", 4)])?;
    assert!((workspace.losses("--steps 1")[0] - wanted).abs() < 1e-5);
    Ok(())
}

#[test]
fn the_adapter_teaches_the_answers_over_quantized_weights_too() -> Result<()> {
    let workspace = Workspace::new(TEMPLATE, lessons())?;
    workspace.run("--steps 60 --lr 0.01 --targets q_proj,v_proj,down_proj --quantize").unwrap();
    let source = tensor_models::Pretrained::new(workspace.path()).with_quantization(tensor_core::Quantization::Q4_0);
    let model = Generator::load(source, &tensor_cpu::device())?;
    peft::load(model.decoder(), workspace.path().join("adapter"))?;
    let options = GenerationOptions::new().with_max_tokens(8).with_temperature(0.0);
    assert_eq!(model.generate(vec![Message::user("owl")], &options)?.to_string(), "hoot");
    Ok(())
}

#[test]
fn a_run_that_is_taken_up_again_ends_with_the_same_bytes() -> Result<()> {
    let workspace = Workspace::new(TEMPLATE, lessons())?;
    let flags = "--lr 0.01 --batch-size 1 --accumulate 2 --dropout 0.2 --warmup 3 --quantize q8_0";
    let whole = workspace.run(&format!("{flags} --steps 7 --output whole")).unwrap();
    let parts = [2, 7].map(|steps| workspace.run(&format!("{flags} --steps {steps} --output parts")).unwrap());
    assert_eq!(parts.concat(), whole);
    for file in ["adapter_model.safetensors", "checkpoint.safetensors"] {
        let [whole, parts] = ["whole", "parts"].map(|folder| fs::read(workspace.path().join(folder).join(file)));
        assert!(whole? == parts?, "{file} differs");
    }
    assert!(workspace.run(&format!("{flags} --steps 5 --output parts")).unwrap_err().contains("after step 7"));
    assert!(workspace.run("--steps 9 --output parts").unwrap_err().contains("--lr was 0.01, and is now 0.0005"));
    fs::write(workspace.path().join("data.jsonl"), lessons().replace("moo", "mew"))?;
    assert!(workspace.run(&format!("{flags} --steps 9 --output parts")).unwrap_err().contains("training tokens"));
    Ok(())
}

/// The file stays as it is for good.
#[test]
fn a_kept_checkpoint_goes_on_as_an_unbroken_run() -> Result<()> {
    let (workspace, flags) =
        (Workspace::new(TEMPLATE, lessons())?, "--lr 0.01 --rank 1 --targets v_proj --batch-size 1");
    fs::create_dir(workspace.path().join("kept"))?;
    fs::write(workspace.path().join("kept/checkpoint.safetensors"), include_bytes!("data/v1-checkpoint.safetensors"))?;
    let [resumed, whole] =
        ["kept", "whole"].map(|folder| workspace.losses(&format!("{flags} --steps 5 --output {folder}")));
    assert_eq!(resumed.len(), 3);
    assert!(
        resumed.iter().zip(&whole[2..]).all(|(resumed, whole)| (resumed - whole).abs() < 1e-3),
        "{resumed:?}, {whole:?}"
    );
    Ok(())
}

#[test]
fn line_ends_blank_lines_and_a_byte_order_mark_change_nothing() -> Result<()> {
    let from_windows = format!("\u{feff}{}\r\n \r\n", lessons().replace('\n', "\r\n\r\n"));
    assert_eq!(
        Workspace::new(TEMPLATE, from_windows)?.losses("--steps 2"),
        Workspace::new(TEMPLATE, lessons())?.losses("--steps 2")
    );
    Ok(())
}

#[test]
fn a_bad_line_is_named() -> Result<()> {
    let good = line(&["cat", "meow"]);
    let cases = [
        (good.as_bytes()[..30].to_vec(), "EOF while parsing"),
        (br#"{"text": "hi"}"#.to_vec(), "missing field `messages`"),
        (good.replace("assistant", "asistant").into_bytes(), "unknown role \"asistant\""),
        (good.replace("\"meow\"", "null").into_bytes(), "expected a string"),
        (line(&["cat"]).into_bytes(), "no answer"),
        (line(&["cat", &"m".repeat(80)]).into_bytes(), "91 tokens are over the model's 64"),
        (good.bytes().map(|byte| if byte == b'w' { 0xe9 } else { byte }).collect(), "not UTF-8"),
    ];
    for (bad, cause) in cases {
        let workspace = Workspace::new(TEMPLATE, [good.as_bytes(), b"\n\n", &bad].concat())?;
        let message = workspace.run("--steps 1").unwrap_err();
        assert!(message.contains("data.jsonl, line 3") && message.contains(cause), "{message}");
        assert!(!workspace.path().join("adapter").exists());
    }
    Ok(())
}
