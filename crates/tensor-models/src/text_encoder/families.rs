//! From each family's `config.json` to a description of its network and of the heads that it can have.

use tensor_core::{Result, RotaryOptions};

use crate::activation::Activation;
use crate::checkpoint::Config;
use crate::transformer::Step::{Activate, Dense, Drop, Normalize};
use crate::transformer::{
    AttentionNames, Dropouts, HeadDescription, Locality, Name, Norm, NormPlace, Positions, Projections, Reads,
    RelativeBuckets, Sizes, StackDescription, StackNames, Step, TokenDescription, Up,
};

/// Takes the config and the number of labels.
type Describe = fn(&Config, usize) -> Result<Description>;

pub(super) const FAMILIES: [(&str, Describe); 8] = [
    ("bert", bert),
    ("roberta", |config, labels| roberta(config, labels, 50265)),
    ("xlm-roberta", |config, labels| roberta(config, labels, BERT_VOCABULARY)),
    ("camembert", |config, labels| roberta(config, labels, BERT_VOCABULARY)),
    ("distilbert", distilbert),
    ("mpnet", mpnet),
    ("modernbert", modernbert),
    ("t5", t5),
];

pub(super) struct Description {
    /// What the body's names start with, beside a head.
    pub prefix: Name,
    pub body: TokenDescription,
    /// The length that a network without a table of positions was trained for.
    pub context: Option<usize>,
    pub heads: Option<Heads>,
}

pub(super) struct Heads {
    pub text: HeadDescription,
    /// Whether `text` reads the pooler's output, and not the hidden states.
    pub text_reads_pooler: bool,
    pub tokens: Vec<Step>,
    pub answer_span: Vec<Step>,
    /// What comes before the product with the table of words.
    pub masked_words: Vec<Step>,
    /// The layer that is that product, and the name that its bias has while it is tied.
    pub word_scores: (Name, Option<Name>),
}

const BERT_VOCABULARY: usize = 30522;
const TANH: Activation = |x| x.tanh();

const BERT: StackNames = StackNames {
    blocks: "encoder.layer",
    attention: AttentionNames {
        path: "attention",
        inputs: Projections::Separate(["self.query", "self.key", "self.value"]),
        output: "output.dense",
        norm: "attention.output.LayerNorm",
    },
    cross_attention: None,
    up: Up::Plain("intermediate.dense"),
    down: "output.dense",
    feed_forward_norm: "output.LayerNorm",
    last_norm: None,
};

pub(super) fn pooler(width: usize) -> HeadDescription {
    HeadDescription::new(Reads::FirstToken, [Step::dense("pooler.dense", width), Activate(TANH)])
}

/// BERT's embeddings before `stack`. With `counted_after`, positions are counted as in RoBERTa.
fn embedded(
    config: &Config,
    vocabulary: usize,
    counted_after: Option<usize>,
    stack: StackDescription,
) -> Result<TokenDescription> {
    config.expect("position_embedding_type", "absolute")?;
    config.expect("add_cross_attention", false)?;
    let rows = config.size("max_position_embeddings", 512)?;
    let positions = Positions { name: "embeddings.position_embeddings", rows, padding: counted_after };
    if positions.context() == 0 {
        return Err(config.invalid(format_args!("max_position_embeddings, {rows}, leaves no room after pad_token_id")));
    }
    Ok(TokenDescription {
        padding: if counted_after.is_some() { counted_after } else { config.padding_id(0, vocabulary)? },
        positions: Some(positions),
        norm: Some("embeddings.LayerNorm"),
        dropout: stack.dropouts.feed_forward_output,
        ..TokenDescription::new("embeddings.word_embeddings", vocabulary, stack)
    })
}

fn bert_stack(config: &Config, names: StackNames) -> Result<StackDescription> {
    let sizes = Sizes::read(config, Sizes::KEYS, Sizes::BASE)?;
    let norm = Norm::layer(config.non_negative("layer_norm_eps", 1e-12)?);
    let (weights, outputs) = ("attention_probs_dropout_prob", "hidden_dropout_prob");
    Ok(StackDescription {
        dropouts: Dropouts::new(config.probability(weights, 0.1)?, config.probability(outputs, 0.1)?),
        ..StackDescription::new(names, sizes, config.activation("hidden_act", "gelu")?, norm)
    })
}

/// The body that BERT and RoBERTa share.
fn with_token_types(config: &Config, vocabulary: usize, counted_after: Option<usize>) -> Result<TokenDescription> {
    let stack = StackDescription { is_causal: config.or("is_decoder", false)?, ..bert_stack(config, BERT)? };
    config.expect("is_causal", stack.is_causal)?;
    Ok(TokenDescription {
        token_types: Some(("embeddings.token_type_embeddings", config.size("type_vocab_size", 2)?)),
        ..embedded(config, vocabulary, counted_after, stack)?
    })
}

fn bert(config: &Config, labels: usize) -> Result<Description> {
    let body = with_token_types(config, config.size("vocab_size", BERT_VOCABULARY)?, None)?;
    let StackDescription { sizes, activation, norm, .. } = body.stack;
    let classifier = [Drop(config.probability("classifier_dropout", body.dropout)?), Step::dense("classifier", labels)];
    let heads = Heads {
        text: HeadDescription::new(Reads::EveryToken, classifier),
        text_reads_pooler: true,
        tokens: classifier.into(),
        answer_span: vec![Step::dense("qa_outputs", labels)],
        masked_words: vec![
            Step::dense("cls.predictions.transform.dense", sizes.width),
            Activate(activation),
            Normalize("cls.predictions.transform.LayerNorm", norm),
        ],
        word_scores: ("cls.predictions.decoder", Some("cls.predictions.bias")),
    };
    Ok(Description { prefix: "bert", body, context: None, heads: Some(heads) })
}

fn roberta_heads(stack: &StackDescription, labels: usize, dropout: f64) -> Heads {
    let (width, drop) = (stack.sizes.width, Drop(dropout));
    let (dense, scores) = (Step::dense("classifier.dense", width), Step::dense("classifier.out_proj", labels));
    Heads {
        text: HeadDescription::new(Reads::FirstToken, [drop, dense, Activate(TANH), drop, scores]),
        text_reads_pooler: false,
        tokens: vec![drop, Step::dense("classifier", labels)],
        answer_span: vec![Step::dense("qa_outputs", labels)],
        masked_words: vec![
            Step::dense("lm_head.dense", width),
            Activate(|x| x.gelu()),
            Normalize("lm_head.layer_norm", stack.norm),
        ],
        word_scores: ("lm_head.decoder", Some("lm_head.bias")),
    }
}

fn roberta(config: &Config, labels: usize, default_vocabulary: usize) -> Result<Description> {
    let vocabulary = config.size("vocab_size", default_vocabulary)?;
    let padding = config.padding_id(1, vocabulary)?.ok_or_else(|| config.invalid("pad_token_id is null"))?;
    let body = with_token_types(config, vocabulary, Some(padding))?;
    let heads = roberta_heads(&body.stack, labels, config.probability("classifier_dropout", body.dropout)?);
    Ok(Description { prefix: "roberta", body, context: None, heads: Some(heads) })
}

fn mpnet(config: &Config, labels: usize) -> Result<Description> {
    // Transformers has these three built in, whatever the config says.
    const PADDING: usize = 1;
    const BUCKETS: usize = 32;
    const MAX_DISTANCE: usize = 128;
    let rows = config.size("relative_attention_num_buckets", BUCKETS)?;
    if rows < BUCKETS {
        return Err(config.refuse(format_args!("relative_attention_num_buckets is {rows}, but MPNet reads {BUCKETS}")));
    }
    let attention = AttentionNames {
        path: "attention.attn",
        inputs: Projections::Separate(["q", "k", "v"]),
        output: "o",
        norm: "attention.LayerNorm",
    };
    let name = "encoder.relative_attention_bias";
    let stack = StackDescription {
        relative_bias: Some(RelativeBuckets { name, rows, buckets: BUCKETS, max_distance: MAX_DISTANCE }),
        ..bert_stack(config, StackNames { attention, ..BERT })?
    };
    let body = embedded(config, config.size("vocab_size", 30527)?, Some(PADDING), stack)?;
    let heads = roberta_heads(&body.stack, labels, body.dropout);
    Ok(Description { prefix: "mpnet", body, context: None, heads: Some(heads) })
}

fn distilbert(config: &Config, labels: usize) -> Result<Description> {
    const NAMES: StackNames = StackNames {
        blocks: "transformer.layer",
        attention: AttentionNames {
            path: "attention",
            inputs: Projections::Separate(["q_lin", "k_lin", "v_lin"]),
            output: "out_lin",
            norm: "sa_layer_norm",
        },
        up: Up::Plain("ffn.lin1"),
        down: "ffn.lin2",
        feed_forward_norm: "output_layer_norm",
        ..BERT
    };
    let keys = [
        config.either("num_hidden_layers", "n_layers"),
        config.either("hidden_size", "dim"),
        config.either("num_attention_heads", "n_heads"),
        "hidden_dim",
    ];
    let sizes = Sizes::read(config, keys, [6, 768, 12, 3072])?;
    let (activation, norm) = (config.activation("activation", "gelu")?, Norm::layer(1e-12));
    let dropout = config.probability("dropout", 0.1)?;
    let dropouts = Dropouts::new(config.probability("attention_dropout", 0.1)?, dropout);
    let stack = StackDescription {
        dropouts: Dropouts { attention_output: 0.0, ..dropouts },
        ..StackDescription::new(NAMES, sizes, activation, norm)
    };
    let classifier = Step::dense("classifier", labels);
    let text = [
        Step::dense("pre_classifier", sizes.width),
        Activate(|x| x.relu()),
        Drop(config.probability("seq_classif_dropout", 0.2)?),
        classifier,
    ];
    let heads = Heads {
        text: HeadDescription::new(Reads::FirstToken, text),
        text_reads_pooler: false,
        tokens: vec![Drop(dropout), classifier],
        answer_span: vec![Drop(config.probability("qa_dropout", 0.1)?), Step::dense("qa_outputs", labels)],
        masked_words: vec![
            Step::dense("vocab_transform", sizes.width),
            Activate(activation),
            Normalize("vocab_layer_norm", norm),
        ],
        word_scores: ("vocab_projector", Some("vocab_projector.bias")),
    };
    let body = embedded(config, config.size("vocab_size", BERT_VOCABULARY)?, None, stack)?;
    Ok(Description { prefix: "distilbert", body, context: None, heads: Some(heads) })
}

fn modernbert(config: &Config, labels: usize) -> Result<Description> {
    const NAMES: StackNames = StackNames {
        blocks: "layers",
        attention: AttentionNames {
            path: "attn",
            inputs: Projections::Packed("Wqkv"),
            output: "Wo",
            norm: "attn_norm",
        },
        cross_attention: None,
        up: Up::PackedGated("mlp.Wi"),
        down: "mlp.Wo",
        feed_forward_norm: "mlp_norm",
        last_norm: Some("final_norm"),
    };
    let sizes = Sizes::read(config, Sizes::KEYS, [22, 768, 12, 1152])?;
    let norm = Norm::Layer { eps: config.non_negative("norm_eps", 1e-5)?, bias: config.or("norm_bias", false)? };
    let attention_dropout = config.probability("attention_dropout", 0.0)?;
    let stack = StackDescription {
        norm_place: NormPlace::BeforeAllButFirst,
        attention_biases: [config.or("attention_bias", false)?; 4],
        feed_forward_bias: config.or("mlp_bias", false)?,
        localities: modernbert_localities(config, sizes.layers)?,
        dropouts: Dropouts {
            attention_output: attention_dropout,
            activation: config.probability("mlp_dropout", 0.0)?,
            ..Dropouts::new(attention_dropout, 0.0)
        },
        ..StackDescription::new(NAMES, sizes, config.activation("hidden_activation", "gelu")?, norm)
    };
    let vocabulary = config.size("vocab_size", 50368)?;
    let body = TokenDescription {
        padding: config.padding_id(50283, vocabulary)?,
        norm: Some("embeddings.norm"),
        dropout: config.probability("embedding_dropout", 0.0)?,
        ..TokenDescription::new("embeddings.tok_embeddings", vocabulary, stack)
    };

    let shared = vec![
        Dense { name: "head.dense", outputs: sizes.width, bias: config.or("classifier_bias", false)? },
        Activate(config.activation("classifier_activation", "gelu")?),
        Normalize("head.norm", norm),
    ];
    let last = [Drop(config.probability("classifier_dropout", 0.0)?), Step::dense("classifier", labels)];
    let classifier = [&shared[..], &last].concat();
    let reads = config.choice("classifier_pooling", "cls", &[("cls", Reads::FirstToken), ("mean", Reads::Mean)])?;
    let heads = Heads {
        text: HeadDescription::new(reads, classifier.clone()),
        text_reads_pooler: false,
        tokens: classifier.clone(),
        answer_span: classifier,
        masked_words: shared,
        word_scores: ("decoder", config.or("decoder_bias", true)?.then_some("decoder.bias")),
    };
    let context = Some(config.size("max_position_embeddings", 8192)?);
    Ok(Description { prefix: "model", body, context, heads: Some(heads) })
}

fn modernbert_localities(config: &Config, layers: usize) -> Result<Vec<Locality>> {
    let parameters = config.section("rope_parameters")?;
    let locality = |kind: Name, old_key: Name, default: f64, window: Option<usize>| -> Result<(Name, Locality)> {
        let own = parameters.as_ref().map(|parameters| parameters.section(kind)).transpose()?.flatten();
        let mut base = config.positive(old_key, default)?;
        for rope in own.into_iter().chain(config.section("rope_scaling")?) {
            rope.choice(rope.either("rope_type", "type"), "default", &[("default", ())])?;
            base = rope.positive("rope_theta", base)?;
        }
        Ok((kind, Locality { rotary: Some(RotaryOptions::new().with_base(base)), window }))
    };
    let window = match config.get::<usize>("sliding_window")? {
        Some(reach) => config.bounded("sliding_window", reach.max(1)).map(|_| reach + 1)?,
        None => config.size("local_attention", 128)? / 2 + 1,
    };
    let kinds = [
        locality("full_attention", "global_rope_theta", 160_000.0, None)?,
        locality("sliding_attention", "local_rope_theta", 10_000.0, Some(window))?,
    ];
    match config.get::<Vec<String>>("layer_types")? {
        Some(types) if types.len() == layers => {
            types.iter().map(|kind| config.look_up("layer_types", kind, &kinds)).collect()
        }
        Some(types) => Err(config.invalid(format_args!("layer_types has {} entries for {layers} layers", types.len()))),
        None => {
            let period = config.size("global_attn_every_n_layers", 3)?;
            Ok((0..layers).map(|layer| kinds[usize::from(layer % period != 0)].1).collect())
        }
    }
}

/// T5's encoder alone, as sentence-T5 and GTR use it.
fn t5(config: &Config, _labels: usize) -> Result<Description> {
    let body = crate::t5::describe(config)?.encoder;
    Ok(Description { prefix: "transformer", body, context: Some(crate::t5::MAX_INPUT_TOKENS), heads: None })
}
