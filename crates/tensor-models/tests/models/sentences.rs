//! Embedding, reranking and classifying texts.

use serde_json::{Value, json};
use tensor_core::{Result, StateDict, Tensor, s};
use tensor_models::{Embedder, Reranker, TextClassifier, TextEncoder, TextInputs, Tokenizer};
use tensor_nn::Module;

use crate::encoder_fixture::{bert, signal};
use crate::fixture::{Folder, assert_near, assert_refused, changed};

fn embedder(folder: &Folder) -> Result<Embedder> {
    Embedder::load(folder.0.path(), &tensor_cpu::device())
}

/// A sentence-transformers model with these modules after its pooling.
fn sentence_model(pooling: Value, later: &[&str]) -> Result<Folder> {
    let module = |(index, kind): (usize, &&str)| {
        let path = if index == 0 { String::new() } else { format!("{index}_{kind}") };
        json!({"path": path, "type": format!("sentence_transformers.models.{kind}")})
    };
    let modules: Value = ["Transformer", "Pooling"].iter().chain(later).enumerate().map(module).collect();
    Folder::of_bert(&bert(json!({})))?.with("modules.json", modules)?.with_module("1_Pooling", pooling)
}

/// `[length, width]`, of one text alone.
fn hidden(network: &TextEncoder, ids: &[u32]) -> Result<Tensor> {
    network.hidden_states(&TextInputs::padded(&[ids], &tensor_cpu::device())?)?.squeeze(0)
}

#[test]
fn a_vocabulary_alone_makes_berts_tokenizer() -> Result<()> {
    let folder = Folder::of_bert(&bert(json!({})))?;
    assert_eq!(Tokenizer::load(folder.0.path())?.encode("Thé CATS, [MASK]")?, [2, 5, 6, 10, 1, 4, 3]);
    let folder = folder.with("tokenizer_config.json", json!({"do_lower_case": false}))?;
    assert_eq!(Tokenizer::load(folder.0.path())?.encode("The cat")?, [2, 1, 6, 3]);
    let folder = folder.with("tokenizer_config.json", json!({"tokenizer_class": "BertJapaneseTokenizer"}))?;
    assert_refused(Tokenizer::load(folder.0.path()), "BertJapaneseTokenizer");
    Ok(())
}

#[test]
fn a_plain_model_gives_each_of_many_texts_the_mean_that_it_gets_alone() -> Result<()> {
    let embedder = embedder(&Folder::of_bert(&bert(json!({})))?)?;
    let words = |index: usize| (0..index * 7 % 15).map(move |position| 5 + (index + position) % 3);
    let text = |index| words(index).map(|id| ["the ", "cat ", "dog "][id - 5]).collect::<String>();
    let vectors = embedder.embed(&(0..600).map(text).collect::<Vec<_>>())?;
    assert!(!vectors.is_tracked());
    for index in (0..600).step_by(13) {
        let ids: Vec<u32> = [2].into_iter().chain(words(index).map(|id| id as u32)).chain([3]).collect();
        assert_near(&vectors.select(0, index)?, &hidden(embedder.network(), &ids)?.mean(0)?, 1e-5, index);
    }
    assert_eq!(embedder.embed(&[""; 0])?.dims(), [0, 8]);
    Ok(())
}

#[test]
fn each_pooling_is_honoured_and_leaves_out_the_padding() -> Result<()> {
    let names = ["lasttoken", "weightedmean", "mean_sqrt_len_tokens", "mean", "max", "cls"];
    let all = embedder(&sentence_model(json!({"pooling_mode": names}), &[])?)?;
    let states = hidden(all.network(), &[2, 6, 8, 3])?;
    let weighted = Tensor::new([0.1f32, 0.2, 0.3, 0.4], states.device())?.matmul(&states)?;
    let (first, max) = (states.select(0, 0)?, states.amax(0)?);
    let wanted = [&states.select(0, 3)?, &weighted, &states.sum(0)?.div(2.0)?, &states.mean(0)?, &max, &first];
    let texts = ["cat sleeps", "the dog barks the cat"];
    assert_near(&all.embed(&texts)?.select(0, 0)?, &Tensor::cat(&wanted, 0)?, 1e-5, "by names");

    let switches =
        json!({"pooling_mode_max_tokens": true, "pooling_mode_mean_tokens": false, "pooling_mode_cls_token": true});
    let old = embedder(&sentence_model(switches, &[])?)?;
    assert_near(&old.embed(&texts)?.select(0, 0)?, &Tensor::cat(&[first, max], 0)?, 1e-5, "by switches");
    Ok(())
}

#[test]
fn dense_layers_normalisation_and_a_shorter_width_follow_the_pooling() -> Result<()> {
    let dense = json!({"in_features": 8, "out_features": 5, "activation_function": "torch.nn.modules.activation.Tanh"});
    let folder =
        sentence_model(json!({"pooling_mode": "cls"}), &["Dense", "Normalize"])?.with_module("2_Dense", dense)?;
    let (weight, bias) = (signal("weight", &[5, 8])?, signal("bias", &[5])?);
    let weights = StateDict::from_iter([("linear.weight", weight.clone()), ("linear.bias", bias.clone())]);
    tensor_io::save(folder.0.path().join("2_Dense/model.safetensors"), &weights)?;
    let embedder = embedder(&folder.with("config_sentence_transformers.json", json!({"truncate_dim": 3}))?)?;
    let dense = hidden(embedder.network(), &[2, 6, 3])?.slice(s![..1])?.linear(&weight, Some(&bias))?.tanh()?;
    assert_near(&embedder.embed(&["cat"])?, &dense.div(dense.norm()?)?.slice(s![.., ..3])?, 1e-5, "dense");
    assert_eq!(embedder.dimension(), 3);
    Ok(())
}

#[test]
fn a_prompt_is_read_but_can_stay_out_of_the_pooling() -> Result<()> {
    let prompts = json!({"prompts": {"query": "query ", "document": ""}, "default_prompt_name": "query"});
    let folder =
        sentence_model(json!({"include_prompt": false}), &[])?.with("config_sentence_transformers.json", prompts)?;
    let embedder = embedder(&folder)?;
    let wanted = hidden(embedder.network(), &[2, 11, 6, 3])?.slice(s![2..])?.mean(0)?;
    assert_near(&embedder.embed(&["cat"])?.squeeze(0)?, &wanted, 1e-5, "default");
    let plain = embedder.embed_with_prompt(embedder.prompt("document").unwrap(), &["cat"])?;
    assert_near(&plain.squeeze(0)?, &hidden(embedder.network(), &[2, 6, 3])?.mean(0)?, 1e-5, "none");
    Ok(())
}

#[test]
fn a_long_text_is_cut_only_where_the_model_or_the_caller_says_so() -> Result<()> {
    let long = ["the cat sleeps ".repeat(1000)];
    let plain = embedder(&Folder::of_bert(&bert(json!({})))?)?;
    assert_refused(plain.embed(&long), "3002 tokens, but the model's context holds only 16");
    let wanted = plain.embed(&["the cat"])?;
    assert_near(&plain.with_max_length(4)?.embed(&long)?, &wanted, 0.0, "by the caller");

    let cut =
        embedder(&sentence_model(json!({}), &[])?.with("sentence_bert_config.json", json!({"max_seq_length": 4}))?)?;
    assert_eq!((cut.max_length(), cut.count_tokens(&long[0])?), (4, 3002));
    assert_near(&cut.embed(&long)?, &wanted, 0.0, "by the model");
    assert_refused(cut.with_max_length(17), "context of 16");

    let with =
        |settings: Value| embedder(&sentence_model(json!({}), &[])?.with("sentence_bert_config.json", settings)?);
    assert_eq!(with(json!({"processor_kwargs": {"model_max_length": 5}}))?.max_length(), 5);
    let reading = |output| {
        let text = json!({"method": "forward", "method_output_name": output});
        with(json!({"modality_config": {"text": text}, "module_output_name": "token_embeddings"}))
    };
    reading("last_hidden_state")?;
    assert_refused(reading("pooler_output"), "modality_config");
    assert_refused(with(json!({"tokenizer_args": {"padding_side": "left"}})), "padding_side");

    let early = Folder::of_bert(&bert(json!({"model_type": "distilbert", "hidden_dim": 12})))?
        .with("modules.json", json!([{"path": "", "type": "sentence_transformers.models.Transformer"}]))?
        .with("sentence_distilbert_config.json", json!({"max_seq_length": 6}))?;
    assert_eq!(embedder(&early)?.max_length(), 6);
    Ok(())
}

#[test]
fn modules_that_are_unknown_or_lie_elsewhere_are_refused() -> Result<()> {
    assert_refused(embedder(&sentence_model(json!({}), &["Router"])?), "Router");
    assert_refused(embedder(&sentence_model(json!({"pooling_mode": "median"}), &[])?), "median");
    let module = |path: &str, kind: &str| json!({"path": path, "type": format!("sentence_transformers.models.{kind}")});
    let folder = sentence_model(json!({}), &[])?;
    let folder = folder.with("modules.json", json!([module("", "Transformer"), module("../1_Pooling", "Pooling")]))?;
    assert_refused(embedder(&folder), "not a folder of the model");
    Ok(())
}

fn classifier(changes: Value) -> Result<Folder> {
    Folder::of_bert(&changed(bert(json!({"architectures": ["BertForSequenceClassification"]})), changes))
}

/// The logits of one pair, whose second text starts at `second`.
fn pair_logits(network: &TextEncoder, ids: &[u32], second: usize) -> Result<Tensor> {
    let cpu = tensor_cpu::device();
    let types = Tensor::from_vec((0..ids.len()).map(|at| i64::from(at >= second)).collect(), [1, ids.len()], &cpu)?;
    network.logits(&TextInputs::padded(&[ids], &cpu)?.with_token_types(&types))?.squeeze(0)
}

#[test]
fn a_reranker_reads_pairs_with_their_types_and_cuts_the_longer_text() -> Result<()> {
    let load = |changes| Reranker::load(classifier(changes)?.0.path(), &tensor_cpu::device());
    let (reranker, long) = (load(json!({"num_labels": 1}))?.with_max_length(7)?, "dog barks ".repeat(500));
    let logits =
        [&[2, 6, 3, 8, 3][..], &[2, 6, 3, 7, 9, 7, 3]].map(|ids| pair_logits(reranker.network(), ids, 3).unwrap());
    let (logits, scores) = (Tensor::cat(&logits, 0)?, reranker.score("cat", &["sleeps", &long])?);
    assert_near(&Tensor::from_slice(&scores, 2, logits.device())?, &logits.sigmoid()?, 1e-6, "sigmoid");
    let best = usize::from(scores[1] > scores[0]);
    assert_eq!(reranker.rank("cat", &["sleeps", &long])?, [(best, scores[best]), (1 - best, scores[1 - best])]);

    let raw =
        load(json!({"num_labels": 1, "sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}))?;
    assert!((raw.score("cat", &["sleeps"])?[0] - logits.to_vec::<f32>()?[0]).abs() < 1e-6);
    assert_refused(load(json!({})), "one label");

    let renamed = bert(json!({"architectures": ["BertForMaskedLM"], "id2label": {"0": 0}}));
    let folder = classifier(json!({"num_labels": 1}))?.with("config.json", renamed)?;
    let renamed = Reranker::load(folder.0.path(), &tensor_cpu::device())?;
    assert!((renamed.score("cat", &["sleeps"])?[0] - scores[0]).abs() < 1e-6);
    renamed.network().parameters().iter().try_for_each(|param| param.set(&param.tensor()?.mul(f64::NAN)?))?;
    assert_refused(renamed.score("cat", &["sleeps"]), "NaN");
    Ok(())
}

#[test]
fn a_classifier_names_its_classes_and_scores_them_as_its_problem_asks() -> Result<()> {
    let names = ["bad", "fair", "good"];
    type Squash = fn(&Tensor) -> Result<Tensor>;
    let problems: [(Value, Squash); 3] = [
        (json!(null), |x| x.softmax(0)),
        (json!("multi_label_classification"), |x| x.sigmoid()),
        (json!("regression"), |x| x.copy()),
    ];
    for (problem, score) in problems {
        let folder = classifier(json!({"id2label": {"2": "good", "0": "bad", "1": "fair"}, "problem_type": problem}))?;
        let classifier = TextClassifier::load(folder.0.path(), &tensor_cpu::device())?;
        let (single, pair) = (classifier.classify(&["cat", "the dog"])?, classifier.classify_pairs(&[("cat", "dog")])?);
        for (predictions, ids) in [(&single[0], &[2, 6, 3][..]), (&pair[0], &[2, 6, 3, 7, 3])] {
            let wanted = score(&pair_logits(classifier.network(), ids, 3)?)?.to_vec::<f32>()?;
            assert!(predictions.len() == 3 && predictions.is_sorted_by(|a, b| a.score() >= b.score()));
            for prediction in predictions {
                assert_eq!(prediction.label(), names[prediction.class()]);
                assert!((prediction.score() - wanted[prediction.class()]).abs() < 1e-5, "{problem}");
            }
        }
        assert_refused(classifier.classify(&["cat ".repeat(15)]), "17 tokens");
    }
    let headless = Folder::of_bert(&bert(json!({})))?;
    assert_refused(TextClassifier::load(headless.0.path(), &tensor_cpu::device()), "ForSequenceClassification");
    Ok(())
}

#[test]
fn the_async_form_gives_the_same_vectors_and_refuses_nan() -> Result<()> {
    let (embedder, texts) = (embedder(&Folder::of_bert(&bert(json!({})))?)?, ["the cat", "cats"]);
    let embed = || pollster::block_on(embedder.embed_async(&texts));
    assert_near(&embed()?, &embedder.embed(&texts)?, 0.0, "plain");
    let prompted = pollster::block_on(embedder.embed_with_prompt_async("the ", &texts))?;
    assert_near(&prompted, &embedder.embed_with_prompt("the ", &texts)?, 0.0, "prompted");
    embedder.network().parameters()[0].update(|table| table.slice_assign(s![..], f32::NAN))?;
    assert_refused(embed(), "NaN");
    Ok(())
}

#[test]
fn only_the_start_of_a_huge_text_is_tokenized_and_it_is_cut_as_the_whole_would_be() -> Result<()> {
    let cpu = tensor_cpu::device();
    let plain = embedder(&Folder::of_bert(&bert(json!({})))?)?;
    let huge = "the cat sleeps ".repeat(2_000_000);
    assert_refused(plain.embed(&["cat", &huge]), "text 1: a text has over 16384 tokens");

    // Spaces have no tokens, and a word of over 100 letters is one.
    let texts = [format!("{}dog {huge}", " ".repeat(50_000)), format!("cat{} {huge}", "s".repeat(9000))];
    let cut = plain.with_max_length(4)?;
    let wanted = [[2, 7, 5, 3], [2, 1, 5, 3]].map(|ids| hidden(cut.network(), &ids).unwrap().mean(0).unwrap());
    assert_near(&cut.embed(&texts)?, &Tensor::stack(&wanted, 0)?, 1e-5, "from the right");
    let left = Folder::of_bert(&bert(json!({})))?.with("tokenizer_config.json", json!({"truncation_side": "left"}))?;
    let last = embedder(&left)?.with_max_length(4)?.embed(&[format!("{} dog", &huge[..15_000])])?;
    assert_near(&last.squeeze(0)?, &hidden(cut.network(), &[2, 8, 7, 3])?.mean(0)?, 1e-5, "from the left");

    // Where both are cut, the odd token goes to the longer.
    let reranker = Reranker::load(classifier(json!({"num_labels": 1}))?.0.path(), &cpu)?.with_max_length(6)?;
    let pairs = [("dog ".repeat(2000), huge.clone()), ("dog ".repeat(2000), "cat ".repeat(1999))];
    assert_eq!(reranker.inputs(&pairs)?.ids().to_vec::<u32>()?, [2, 7, 3, 5, 6, 3, 2, 7, 7, 3, 6, 3]);
    Ok(())
}

#[test]
fn a_reranker_is_trained_on_what_it_scores() -> Result<()> {
    let reranker = Reranker::load(classifier(json!({"num_labels": 1}))?.0.path(), &tensor_cpu::device())?;
    let logits = reranker.network().logits(&reranker.inputs(&[("cat", "sleeps"), ("the dog", "barks")])?)?;
    let alone = [(&[2, 6, 3, 8, 3][..], 3), (&[2, 5, 7, 3, 9, 3], 4)];
    let alone = alone.map(|(ids, second)| pair_logits(reranker.network(), ids, second).unwrap());
    assert_near(&logits, &Tensor::stack(&alone, 0)?, 1e-5, "pairs");
    assert!(logits.is_tracked());
    Ok(())
}

#[test]
fn a_task_refuses_a_network_that_was_left_in_training() -> Result<()> {
    let (folder, cpu) = (classifier(json!({"num_labels": 1}))?, tensor_cpu::device());
    let (embedder, reranker) = (embedder(&folder)?, Reranker::load(folder.0.path(), &cpu)?);
    let classifier = TextClassifier::load(folder.0.path(), &cpu)?;
    let before = reranker.score("cat", &["dog"])?;
    [embedder.network(), reranker.network(), classifier.network()].into_iter().for_each(Module::train);
    assert_refused(embedder.embed(&["cat"]), "eval()");
    assert_refused(reranker.score("cat", &["dog"]), "eval()");
    assert_refused(classifier.classify(&["cat"]), "eval()");
    reranker.network().eval();
    assert_eq!(reranker.score("cat", &["dog"])?, before);
    Ok(())
}
