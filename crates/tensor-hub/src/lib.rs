//! Downloads models from Hugging Face, into the cache that Python's `huggingface_hub` uses.
//!
//! ```no_run
//! let repository = tensor_hub::Hub::from_env()?.model("sentence-transformers/all-MiniLM-L6-v2")?;
//! let config = repository.file("config.json")?;
//! let weights = repository.file("model.safetensors")?;
//! if let Some(pooling) = repository.optional_file("1_Pooling/config.json")? {
//!     println!("{}", pooling.display());
//! }
//! # Ok::<(), tensor_core::Error>(())
//! ```
//!
//! All files of one [`Repository`] come from one commit. A file enters the cache only when it is whole, and a download
//! that is cut or stalls is resumed. [`Hub::from_env`] lists the environment variables.

#![forbid(unsafe_code)]

mod cache;
mod client;
mod download;
mod environment;
mod hub;
mod metadata;
mod names;
mod progress;
mod repository;
mod retry;

pub use hub::Hub;
pub use progress::Progress;
pub use repository::Repository;
