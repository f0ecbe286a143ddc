//! How similar sentences are to a query, by their embeddings.

use tensor_core::Tensor;
use tensor_models::Embedder;
use wasm_bindgen::prelude::*;

use crate::files::Files;
use crate::processor::Processor;

#[wasm_bindgen]
pub struct Ranker(Embedder);

#[wasm_bindgen]
impl Ranker {
    pub async fn load(files: Files, processor: &Processor) -> Result<Ranker, JsError> {
        let embedder = Embedder::load(files.into_model(), processor.device())?;
        // One text shows now whether the device can run this model.
        embedder.embed_async(&["a"]).await?;
        Ok(Ranker(embedder))
    }

    /// The cosine of each sentence with the query.
    pub async fn similarities(&self, query: String, sentences: Vec<String>) -> Result<Vec<f32>, JsError> {
        let query = self.unit_vectors("query", &[query]).await?;
        let sentences = self.unit_vectors("document", &sentences).await?;
        Ok(sentences.matmul(&query.t()?)?.to_vec_async().await?)
    }
}

impl Ranker {
    /// Some models are trained with a prompt in front of queries, and another in front of documents.
    async fn unit_vectors(&self, prompt_name: &str, texts: &[String]) -> tensor_core::Result<Tensor> {
        let vectors = match self.0.prompt(prompt_name) {
            Some(prompt) => self.0.embed_with_prompt_async(prompt, texts).await,
            None => self.0.embed_async(texts).await,
        };
        vectors?.normalize(2.0, -1, 1e-12)
    }
}
