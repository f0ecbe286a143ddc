//! Where a model comes from.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use tensor_core::{DType, Error, ErrorKind, Quantization, Result};

use super::file::{Content, ModelFile};
use super::precision::Precision;
use crate::error::{bail, ensure};

/// A pretrained model to load, and how. Where no option is needed, its name or path will do in its place.
///
/// ```
/// # use tensor_core::DType;
/// # use tensor_models::Pretrained;
/// let source = Pretrained::new("HuggingFaceTB/SmolLM2-135M-Instruct").with_dtype(DType::BF16);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Pretrained {
    place: Place,
    revision: Option<String>,
    pub(super) precision: Precision,
}

#[derive(Clone, Debug)]
enum Place {
    Named(PathBuf),
    Given(BTreeMap<String, Content>),
}

impl Pretrained {
    /// A folder, or if there is none of that name, a Hugging Face id. An id needs the feature `hub`.
    ///
    /// A language model may also be a `.gguf` file: its path, or `owner/repository/file.gguf`.
    pub fn new(folder_or_id: impl AsRef<Path>) -> Pretrained {
        Pretrained::at(Place::Named(folder_or_id.as_ref().into()))
    }

    /// A model whose files are on no disk, as in a browser. Each has its path within the model's folder, such as
    /// `1_Pooling/config.json`; or else there is only one, a GGUF file. Weights in shards or in parts are refused.
    ///
    /// For bytes in memory, pass a [`Cursor`](std::io::Cursor). Tensors are read one by one, and the model that is
    /// loaded keeps no source alive.
    ///
    /// ```no_run
    /// # use std::io::Cursor;
    /// # use tensor_models::{Generator, Pretrained};
    /// # let bytes: Vec<u8> = Vec::new();
    /// let source = Pretrained::from_files([("model.gguf", Cursor::new(bytes))]);
    /// let generator = Generator::load(source, &tensor_cpu::device())?;
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    #[doc(alias = "from_bytes")]
    pub fn from_files(
        files: impl IntoIterator<Item = (impl Into<String>, impl Read + Seek + Send + 'static)>,
    ) -> Pretrained {
        let files = files.into_iter().map(|(name, source)| (name.into(), Content::new(source)));
        Pretrained::at(Place::Given(files.collect()))
    }

    fn at(place: Place) -> Pretrained {
        Pretrained { place, revision: None, precision: Precision::default() }
    }

    /// The dtype that the model computes in, whatever it is stored in. The default is `f32`.
    pub fn with_dtype(self, dtype: DType) -> Pretrained {
        Pretrained { precision: Precision { dtype, ..self.precision }, ..self }
    }

    /// Quantizes the matrices one by one as they are read, and so freezes them. As in llama.cpp, a language model's
    /// head keeps at least 6 bits, and its routers and its table of positions stay as they are.
    pub fn with_quantization(self, quantization: Quantization) -> Pretrained {
        Pretrained { precision: Precision { quantization: Some(quantization), ..self.precision }, ..self }
    }

    /// A branch, tag or commit of a Hugging Face repository. The default is `main`.
    pub fn with_revision(self, revision: impl Into<String>) -> Pretrained {
        Pretrained { revision: Some(revision.into()), ..self }
    }
}

impl Pretrained {
    /// Refuses a dtype or a quantization, which `what` would ignore.
    pub(crate) fn without_precision(self, what: &str) -> Result<Pretrained> {
        match self.precision {
            Precision { dtype: DType::F32, quantization: None } => Ok(self),
            _ => bail!(InvalidArgument, "{what} takes neither a dtype nor a quantization"),
        }
    }

    pub(crate) fn is_gguf(&self) -> bool {
        match &self.place {
            Place::Named(name) => {
                name.extension().is_some_and(|end| end.eq_ignore_ascii_case("gguf")) && !name.is_dir()
            }
            // Any other model has a config and more.
            Place::Given(files) => files.len() == 1 && !files.contains_key("config.json"),
        }
    }

    /// The GGUF file. One of a repository is fetched, with its other parts.
    pub(super) fn gguf_file(&self) -> Result<ModelFile> {
        let name = match &self.place {
            Place::Named(name) => name,
            Place::Given(files) => return Files::open(self)?.require(files.keys().next().map_or("", String::as_str)),
        };
        let text = name.to_string_lossy();
        if name.exists() {
            let Some(revision) = &self.revision else { return Ok(ModelFile::Path(name.clone())) };
            bail!(InvalidArgument, "{text} is a file, so it has no revision {revision:?}");
        }
        // A path that starts in a folder of this machine is mistyped, and no id.
        let (owner, repository, file) = match text.splitn(3, '/').collect::<Vec<_>>()[..] {
            [owner, repository, file] if !owner.is_empty() && !Path::new(owner).exists() => (owner, repository, file),
            _ => bail!(Io, "the model {name:?} is neither a file nor a name like owner/repository/file.gguf"),
        };
        let files = Files::download(format!("{owner}/{repository}").as_ref(), self.revision.as_deref())?;
        later_parts(file).try_for_each(|part| files.require(&part).map(drop))?;
        files.require(file)
    }
}

/// The names that follow `stem-00001-of-0000N.gguf`.
fn later_parts(first: &str) -> impl Iterator<Item = String> {
    let split = first.strip_suffix(".gguf").and_then(|name| name.rsplit_once("-00001-of-"));
    let (stem, count) = split.and_then(|(stem, count)| Some((stem, count.parse::<u16>().ok()?))).unwrap_or_default();
    (2..=count).map(move |part| format!("{stem}-{part:05}-of-{count:05}.gguf"))
}

macro_rules! from_name {
    ($($Name:ty),+) => {$(
        impl From<$Name> for Pretrained {
            fn from(folder_or_id: $Name) -> Pretrained {
                Pretrained::new(folder_or_id)
            }
        }
    )+};
}

from_name!(&str, String, &String, &Path, PathBuf, &PathBuf);

impl From<&Pretrained> for Pretrained {
    fn from(source: &Pretrained) -> Pretrained {
        source.clone()
    }
}

/// Finds a model's files by their names.
pub(crate) enum Files {
    Folder(PathBuf),
    Given(BTreeMap<String, Content>),
    #[cfg(feature = "hub")]
    Hub(tensor_hub::Repository),
}

impl Files {
    pub fn open(Pretrained { place, revision, .. }: &Pretrained) -> Result<Files> {
        let name = match place {
            Place::Named(name) => name,
            Place::Given(files) => {
                ensure!(revision.is_none(), InvalidArgument, "files that are given have no revision");
                return Ok(Files::Given(files.clone()));
            }
        };
        match revision {
            _ if !name.is_dir() => Files::download(name, revision.as_deref()),
            Some(revision) => {
                bail!(InvalidArgument, "{} is a folder, so it has no revision {revision:?}", name.display())
            }
            None => Ok(Files::Folder(name.clone())),
        }
    }

    #[cfg(feature = "hub")]
    fn download(name: &Path, revision: Option<&str>) -> Result<Files> {
        let (hub, id) = (tensor_hub::Hub::from_env()?, name.to_string_lossy());
        let repository = hub.model_at(&id, revision.unwrap_or("main"));
        repository.map(Files::Hub).map_err(|error| error.context(format_args!("there is no folder {name:?}")))
    }

    #[cfg(not(feature = "hub"))]
    fn download(name: &Path, _revision: Option<&str>) -> Result<Files> {
        bail!(Io, "the model {name:?} is not on this machine, and downloading needs the feature `hub` of tensor-models")
    }

    /// `None` if the model has no such file. Not being able to tell is an error.
    pub fn find(&self, name: &str) -> Result<Option<ModelFile>> {
        match self {
            Files::Folder(folder) => {
                let path = folder.join(name);
                let exists = path.try_exists().map_err(|error| Error::from(error).context(path.display()))?;
                // A copy of a snapshot without its blobs has such links, and the file must not count as absent.
                ensure!(exists || !path.is_symlink(), Io, "{} is a link that leads nowhere", path.display());
                Ok(exists.then_some(ModelFile::Path(path)))
            }
            Files::Given(files) => {
                Ok(files.get(name).map(|content| ModelFile::Given { name: name.into(), content: content.clone() }))
            }
            #[cfg(feature = "hub")]
            Files::Hub(repository) => Ok(repository.optional_file(name)?.map(ModelFile::Path)),
        }
    }

    pub fn require(&self, name: &str) -> Result<ModelFile> {
        #[cfg(feature = "hub")]
        if let Files::Hub(repository) = self {
            return repository.file(name).map(ModelFile::Path);
        }
        self.find(name)?.ok_or_else(|| Error::new(ErrorKind::Io, format!("the model {self} has no {name}")))
    }
}

impl fmt::Display for Files {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Files::Folder(folder) => write!(f, "{}", folder.display()),
            Files::Given(_) => f.write_str("that was given"),
            #[cfg(feature = "hub")]
            Files::Hub(repository) => f.write_str(repository.id()),
        }
    }
}
