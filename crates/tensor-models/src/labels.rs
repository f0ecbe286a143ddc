//! A classifier's classes: their names, and how logits become scores.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use tensor_core::{DType, Result, Tensor};

use crate::activation::Activation;
use crate::checkpoint::Config;
use crate::error::ensure;

/// ImageNet-21k has 21,843. The names are made before the weights can show that the count is wrong.
const MAX_CLASSES: usize = 1 << 20;

/// One class, and how well an input fits it.
#[derive(Clone, Debug, PartialEq)]
pub struct Prediction {
    class: usize,
    label: Arc<str>,
    score: f32,
}

impl Prediction {
    /// Its position among the logits.
    pub fn class(&self) -> usize {
        self.class
    }

    /// The model's name for it, or else `LABEL_` and its number.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// The softmax of the logits. It is the sigmoid if the model has one class or its `problem_type` allows several
    /// at once, and the logit itself if that is `regression`.
    pub fn score(&self) -> f32 {
        self.score
    }
}

#[derive(Clone)]
pub(crate) struct Labels {
    pub names: Vec<String>,
    score: Activation,
}

impl Labels {
    /// From a config of Transformers.
    pub fn read(config: &Config) -> Result<Labels> {
        let named: Option<BTreeMap<String, Value>> = config.get("id2label")?;
        let count = config.get("num_labels")?.or(named.as_ref().map(BTreeMap::len)).unwrap_or(2);
        let named = named.filter(|named| named.len() == count).unwrap_or_default();
        let text = |name: &Value| name.as_str().map_or_else(|| name.to_string(), String::from);
        Labels::new(config, count, |class| named.get(&class.to_string()).map(text))
    }

    /// From a config of timm, whose `label_names` may be keys of `label_descriptions`.
    pub fn read_timm(config: &Config, count: usize) -> Result<Labels> {
        let names = config.value("label_names").or(config.value("labels"));
        let text = |value: Option<&Value>| value?.as_str().map(String::from);
        Labels::new(config, count, |class| {
            let name = text(names?.get(class).or(names?.get(class.to_string())))?;
            text(config.value("label_descriptions").and_then(|descriptions| descriptions.get(&name))).or(Some(name))
        })
    }

    fn new(config: &Config, count: usize, name: impl Fn(usize) -> Option<String>) -> Result<Labels> {
        config.at_most("the number of labels", count.max(1), MAX_CLASSES)?;
        let (softmax, sigmoid): (Activation, Activation) = (|x| x.softmax(-1), |x| x.sigmoid());
        let problems = [
            ("single_label_classification", if count == 1 { sigmoid } else { softmax }),
            ("multi_label_classification", sigmoid),
            ("regression", |x| Ok(x.clone())),
        ];
        Ok(Labels {
            names: (0..count).map(|class| name(class).unwrap_or_else(|| format!("LABEL_{class}"))).collect(),
            score: config.choice("problem_type", problems[0].0, &problems)?,
        })
    }

    /// For each row of `logits`, all classes, the best first.
    pub fn rank(&self, logits: &Tensor) -> Result<Vec<Vec<Prediction>>> {
        let scores = (self.score)(&logits.cast(DType::F32)?)?.to_vec::<f32>()?;
        ensure!(!scores.iter().any(|score| score.is_nan()), Arithmetic, "a score is NaN; in f16 a model may overflow");
        let labels: Vec<Arc<str>> = self.names.iter().map(|name| name.as_str().into()).collect();
        let rank = |scores: &[f32]| {
            let predict = |class: usize| Prediction { class, label: labels[class].clone(), score: scores[class] };
            let mut predictions: Vec<_> = (0..scores.len()).map(predict).collect();
            predictions.sort_by(|a, b| b.score.total_cmp(&a.score));
            predictions
        };
        Ok(scores.chunks(labels.len()).map(rank).collect())
    }
}
