//! Generating with T5, and transcribing with Whisper.

use serde_json::{Value, json};
use tensor_core::{Result, Tensor, s};
use tensor_models::{Finish, GenerationOptions, T5, TextInputs, TextToText, Transcriber, Whisper};
use tensor_nn::Module;

use crate::encoder_fixture::{fill, init};
use crate::fixture::{Folder, assert_refused, byte_tokenizer, bytes, changed, scripted, tokenizer};

fn t5() -> Result<TextToText> {
    let config = json!({
        "model_type": "t5", "vocab_size": 258, "d_model": 16, "d_kv": 4, "d_ff": 24, "num_layers": 2, "num_heads": 2,
        "relative_attention_num_buckets": 8, "relative_attention_max_distance": 12, "tie_word_embeddings": false,
        "decoder_start_token_id": 256, "eos_token_id": 257,
    });
    let folder = Folder::of(&config, &fill(T5::from_config(&config.to_string(), &mut init())?)?)?;
    TextToText::load(folder.with("tokenizer.json", byte_tokenizer())?.0.path(), &tensor_cpu::device())
}

#[test]
fn t5_gives_step_by_step_the_probabilities_of_the_whole_text() -> Result<()> {
    let (model, cpu, script) = (t5()?, tensor_cpu::device(), bytes("longer than the farthest bucket: ü"));
    let completion = model.generate("source", &scripted(&script).with_log_probabilities(0))?;
    assert_eq!((completion.text(), completion.finish()), ("longer than the farthest bucket: ü", Finish::MaxTokens));

    let source = TextInputs::padded(&[bytes("source"), bytes("a longer neighbour")], &cpu)?;
    let target = TextInputs::padded(&[[&[256], &script[..]].concat(), vec![256]], &cpu)?;
    let whole = model.network().logits(&source, &target)?.log_softmax(-1)?;
    for (position, piece) in completion.pieces().iter().enumerate() {
        let wanted = whole.get([0, position, piece.token() as usize])?.item::<f32>()?;
        assert!((piece.log_probability().unwrap() - wanted).abs() < 1e-4, "{position}");
    }
    Ok(())
}

#[test]
fn t5_streams_until_its_end_token_and_refuses_what_it_cannot_read() -> Result<()> {
    let model = t5()?;
    let pieces = model.stream("source", &scripted(&[104, 105, 257, 104]))?.collect::<Result<Vec<_>>>()?;
    assert_eq!(pieces.iter().map(|piece| piece.text()).collect::<Vec<_>>(), ["h", "i", ""]);
    assert_eq!(pieces[2].finish(), Some(Finish::EndToken));
    assert_refused(model.generate("", &GenerationOptions::new()), "no tokens");
    assert_refused(model.generate(&"x".repeat(9000), &GenerationOptions::new()), "9000 tokens");
    assert_refused(model.generate(&"x ".repeat(10_000_000), &GenerationOptions::new()), "over 16384 tokens");
    assert_refused(model.generate("x", &GenerationOptions::new().with_end_tokens(&[258])), "258 is an end token");
    model.network().train();
    assert_refused(model.generate("x", &GenerationOptions::new()), "eval()");
    Ok(())
}

/// After the words `a` to `d`. Then come the timestamps of a window's 50 positions.
const SPECIALS: [&str; 7] = [
    "<|endoftext|>",
    "<|startoftranscript|>",
    "<|en|>",
    "<|de|>",
    "<|translate|>",
    "<|transcribe|>",
    "<|notimestamps|>",
];

/// Its window is one second, and its context 12 tokens.
fn whisper(generation: Value) -> Result<Transcriber> {
    let config = json!({
        "model_type": "whisper", "vocab_size": 62, "d_model": 16, "num_mel_bins": 8, "encoder_layers": 1,
        "decoder_layers": 2, "encoder_attention_heads": 2, "decoder_attention_heads": 2, "encoder_ffn_dim": 16,
        "decoder_ffn_dim": 16, "max_source_positions": 50, "max_target_positions": 12, "pad_token_id": 4,
    });
    let words =
        tokenizer(["a", "b", "c", "d"].map(String::from).into(), &SPECIALS, json!(null), json!({"type": "Fuse"}));
    let folder = Folder::of(&config, &fill(Whisper::from_config(&config.to_string(), &mut init())?)?)?
        .with("tokenizer.json", words)?
        .with("preprocessor_config.json", json!({"feature_size": 8, "chunk_length": 1}))?
        .with("generation_config.json", generation)?;
    Transcriber::load(folder.0.path(), &tensor_cpu::device())
}

/// Settings under which the model writes words and nothing else.
fn only_words(changes: Value) -> Value {
    changed(json!({"suppress_tokens": (4..62).collect::<Vec<_>>()}), changes)
}

fn tone(hertz: f32, rate: u32, seconds: f32) -> Vec<f32> {
    let count = (rate as f32 * seconds) as usize;
    (0..count).map(|index| 0.5 * (std::f32::consts::TAU * hertz * index as f32 / rate as f32).sin()).collect()
}

/// The likeliest of `choices` after `tokens`, without a cache.
fn likeliest(transcriber: &Transcriber, sound: &[f32], tokens: &[u32], choices: std::ops::Range<u32>) -> Result<u32> {
    let features = transcriber.features(sound, 1, 16_000)?.unsqueeze(0)?;
    let logits = transcriber.network().logits(&features, &TextInputs::padded(&[tokens], features.device())?)?;
    Ok(choices.start + logits.slice(s![0, -1, choices])?.argmax(0)?.item::<i64>()? as u32)
}

#[test]
fn whisper_writes_after_the_language_and_the_task_that_are_given_or_detected() -> Result<()> {
    let sound = tone(700.0, 16_000, 0.6);
    let detected = likeliest(&whisper(json!({}))?, &sound, &[5], 6..8)?;
    let cases = [
        (whisper(only_words(json!({})))?, vec![5, detected, 9, 10]),
        (whisper(only_words(json!({})))?.with_language("German")?.with_translation()?, vec![5, 7, 8, 10]),
        (whisper(only_words(json!({"language": "<|en|>", "task": "translate"})))?, vec![5, 6, 8, 10]),
        (whisper(only_words(json!({"forced_decoder_ids": [[1, 7], [2, 9]]})))?, vec![5, 7, 9, 10]),
        (whisper(only_words(json!({"is_multilingual": false})))?, vec![5, 10]),
    ];
    for (transcriber, mut tokens) in cases {
        let (transcript, prompt) = (transcriber.transcribe(&sound, 1, 16_000)?, tokens.len());
        assert_eq!(transcript.language(), ["en", "de"].get(tokens[1] as usize - 6).copied());
        while tokens.len() < 12 {
            tokens.push(likeliest(&transcriber, &sound, &tokens, 0..4)?);
        }
        assert_eq!(
            transcript.text(),
            tokens[prompt..].iter().map(|&id| char::from(b'a' + id as u8)).collect::<String>()
        );
        assert!(!transcript.is_complete());
    }
    Ok(())
}

#[test]
fn a_long_recording_is_read_to_its_end_and_silence_says_nothing() -> Result<()> {
    // A window can only start a phrase, and then fill its 8 other tokens with words.
    let suppressed: Vec<_> = (4..11).chain(12..62).collect();
    let transcriber = whisper(json!({"suppress_tokens": suppressed}))?;
    let sound = [tone(300.0, 8_000, 3.0), vec![0.0; 20_000], tone(900.0, 8_000, 5.0)].concat();
    let transcript = transcriber.transcribe(&sound, 1, 8_000)?;
    // Of the eleven windows, the fifth is silent. The resampling rings into the fourth.
    assert_eq!(transcript.text().len(), 10 * 8);
    for silence in [&[][..], &[0.0; 40_000]] {
        let transcript = transcriber.transcribe(silence, 2, 44_100)?;
        assert_eq!((transcript.text(), transcript.language(), transcript.is_complete()), ("", None, true));
    }
    Ok(())
}

#[test]
fn a_spectrogram_shows_the_same_tone_at_any_rate_and_with_any_channels() -> Result<()> {
    let transcriber = whisper(json!({}))?;
    // Slaney's scale has 45.2 mels up to 8,000 Hz, so the third of 8 bands peaks at 15.1, or 1,005 Hz.
    let features = transcriber.features(&tone(1005.0, 16_000, 2.5), 1, 16_000)?;
    assert_eq!(features.dims(), [8, 250]);
    assert!(features.argmax(0)?.eq(2)?.all(..)?.item::<bool>()?);

    let stereo: Vec<f32> = tone(1005.0, 44_100, 2.5).into_iter().flat_map(|sample| [2.0 * sample, 0.0]).collect();
    let band = |features: &Tensor| features.slice(s![2, 5..245]);
    let difference = band(&transcriber.features(&stereo, 2, 44_100)?)?.sub(band(&features)?)?;
    assert!(difference.abs()?.max()?.item::<f32>()? < 1e-3);
    Ok(())
}

#[test]
fn a_recording_or_a_setting_that_cannot_be_used_is_refused() -> Result<()> {
    let transcriber = whisper(json!({}))?;
    assert_refused(transcriber.transcribe(&[0.1; 3], 2, 16_000), "2 channels");
    assert_refused(transcriber.transcribe(&[0.1; 3], 0, 16_000), "0 channels");
    assert_refused(transcriber.transcribe(&[0.1; 3], 1, 0), "sample rate");
    assert_refused(transcriber.transcribe(&[0.1, f32::NAN], 1, 16_000), "sample 1 is NaN");
    transcriber.network().train();
    assert_refused(transcriber.transcribe(&[0.1; 3], 1, 16_000), "eval()");
    assert_refused(transcriber.with_language("fr"), "the model has de, en");
    assert_refused(whisper(json!({"is_multilingual": false}))?.with_language("de"), "only English");
    assert_refused(whisper(json!({"no_speech_threshold": 0.6})), "no_speech_threshold");
    Ok(())
}
