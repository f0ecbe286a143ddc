//! The choices that are made as a model is loaded.

use std::path::Path;

use tensor_core::{Device, Result};

use crate::{Model, file};

/// How to load a model, where [`Model::load`] will not do.
#[doc = example!(
    "let model = LoadOptions::new().with_loop_limit(10_000).with_seed(7).load(path, &cpu)?;",
    "assert_eq!(model.run([(\"x\", x)])?.tensor(\"y\")?.dims(), [1, 2]);",
)]
#[derive(Clone, Debug)]
pub struct LoadOptions {
    pub(crate) optimizes: bool,
    pub(crate) loop_limit: u64,
    pub(crate) seed: u64,
    pub(crate) outputs: Option<Vec<String>>,
}

impl Default for LoadOptions {
    fn default() -> LoadOptions {
        LoadOptions::new()
    }
}

impl LoadOptions {
    /// With the file's outputs, optimised, without a limit on loops, and with the seed 0.
    pub fn new() -> LoadOptions {
        LoadOptions { optimizes: true, loop_limit: u64::MAX, seed: 0, outputs: None }
    }

    /// Makes these values of the graph the outputs, such as the features before a head. The nodes, weights and inputs
    /// that they do not depend on are left out, and may be unsupported. [`Overview`](crate::Overview) has the names.
    #[doc = example!(
        "let body = LoadOptions::new().with_outputs([\"product\"]).load(path, &cpu)?;",
        "assert_eq!(body.run([(\"x\", x)])?.tensor(\"product\")?.dims(), [1, 2]);",
    )]
    #[must_use]
    pub fn with_outputs(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> LoadOptions {
        LoadOptions { outputs: Some(names.into_iter().map(|name| name.as_ref().to_owned()).collect()), ..self }
    }

    /// Without optimisation each node runs as it is written, at each run. The answers differ by rounding, and where
    /// fused attention meets a query that sees no key: it gives zeros, not NaN.
    #[must_use]
    pub fn with_optimization(self, optimizes: bool) -> LoadOptions {
        LoadOptions { optimizes, ..self }
    }

    /// A run fails once the bodies of its `Loop`, `Scan` and `SequenceMap` nodes have run this often, all together.
    #[must_use]
    pub fn with_loop_limit(self, iterations: u64) -> LoadOptions {
        LoadOptions { loop_limit: iterations, ..self }
    }

    /// Seeds the random operators that have no seed of their own.
    #[must_use]
    pub fn with_seed(self, seed: u64) -> LoadOptions {
        LoadOptions { seed, ..self }
    }

    /// [`Model::load`] with these options.
    pub fn load(&self, path: impl AsRef<Path>, device: &Device) -> Result<Model> {
        let path = path.as_ref();
        let model = file::open(path).and_then(|(model, source)| Model::new(model, source, self, device));
        model.map_err(|error| error.context(path.display()))
    }

    /// [`Model::from_bytes`] with these options.
    pub fn load_bytes(&self, bytes: &[u8], device: &Device) -> Result<Model> {
        let (model, source) = file::from_bytes(bytes)?;
        Model::new(model, source, self, device)
    }
}
