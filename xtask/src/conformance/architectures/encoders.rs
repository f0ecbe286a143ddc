//! The tasks of encoders, and of encoders with a decoder.

use tensor_models::{ClipModel, ImageEncoder, T5, TextEncoder, TextInputs, Whisper};
use tensor_tests::Verdict;

use super::{Case, Outcome};

pub(super) fn check(case: &Case<'_>) -> Outcome {
    let (folder, device) = (&case.model, case.device);
    let (pixels, target) = (|| case.tensor("pixel_values"), || case.tensor("decoder_input_ids").map(TextInputs::new));
    match case.description.task.as_str() {
        "encode" => {
            let hidden = TextEncoder::load(folder, device)?.hidden_states(&texts(case)?)?;
            // The answers hold zeros at the padding.
            let is_token = case.tensor("attention_mask")?.ne(0)?.unsqueeze(-1)?;
            case.expect("last_hidden_state", &is_token.where_cond(hidden, 0.0)?)
        }
        "classify_text" => case.expect("logits", &TextEncoder::load(folder, device)?.logits(&texts(case)?)?),
        "encode_image" => {
            case.expect("last_hidden_state", &ImageEncoder::load(folder, device)?.hidden_states(pixels()?)?)
        }
        "classify_image" => case.expect("logits", &ImageEncoder::load(folder, device)?.logits(pixels()?)?),
        "clip" => {
            let model = ClipModel::load(folder, device)?;
            case.expect("text_embeds", &model.embed_texts(&texts(case)?)?)?;
            case.expect("image_embeds", &model.embed_images(pixels()?)?)
        }
        "seq2seq" => match case.tensors.get("input_features") {
            Some(features) => case.expect("logits", &Whisper::load(folder, device)?.logits(features, &target()?)?),
            None => case.expect("logits", &T5::load(folder, device)?.logits(&texts(case)?, &target()?)?),
        },
        task => Err(Verdict::Skipped(format!("the runner does not have the task {task}"))),
    }
}

fn texts(case: &Case<'_>) -> Outcome<TextInputs> {
    let inputs = TextInputs::new(case.tensor("input_ids")?).with_mask(case.tensor("attention_mask")?);
    Ok(case.tensors.get("token_type_ids").into_iter().fold(inputs, TextInputs::with_token_types))
}
