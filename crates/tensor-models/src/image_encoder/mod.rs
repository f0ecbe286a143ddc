//! The networks that read pictures.

pub(crate) mod patches;
mod resnet;
pub(crate) mod timm;

use std::fmt;

use tensor_core::{Device, Result, Tensor};
use tensor_nn::{Init, Layer, Mode, Module, Param};

use self::patches::{PatchDescription, VisionTransformer};
use self::resnet::{ResNet, ResNetDescription};
use crate::Pretrained;
use crate::checkpoint::{Checkpoint, Config, Weights};
use crate::error::{bail, ensure};
use crate::labels::Labels;
use crate::named::{Named, joined};
use crate::transformer::{Head, HeadDescription, Name, Reads, Step};

/// ViT, DINOv2 or a ResNet of Transformers or timm, with its classifier if it has one. It takes pictures
/// `[batch, channels, height, width]` as an [`ImageProcessor`](crate::ImageProcessor) prepares them.
///
/// ```
/// # use tensor_core::{DType, Tensor};
/// # use tensor_models::ImageEncoder;
/// # use tensor_nn::Init;
/// let cpu = tensor_cpu::device();
/// let config = r#"{"architecture": "resnet18", "num_classes": 10}"#;
/// let network = ImageEncoder::from_config(config, &mut Init::random(0, &cpu))?;
/// assert_eq!(network.logits(&Tensor::ones([2, 3, 32, 32], DType::F32, &cpu)?)?.dims(), [2, 10]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Module)]
pub struct ImageEncoder {
    #[module(flatten)]
    body: Named<Box<dyn Layer>>,
    #[module(flatten)]
    pooler: Option<Named<Head>>,
    #[module(flatten)]
    head: Option<Head>,
    mode: Mode,
    #[module(skip)]
    labels: Labels,
}

enum Body {
    Patches(Box<PatchDescription>),
    Residual(ResNetDescription),
}

/// A config that has been read and found to be supported.
pub(crate) struct ImagePlan {
    /// What the body's names start with, beside a head.
    prefix: Name,
    body: Body,
    pooler: Option<HeadDescription>,
    classifier: HeadDescription,
    labels: Labels,
}

type Describe = fn(&Config, Labels) -> Result<ImagePlan>;

const FAMILIES: [(&str, Describe); 3] = [("vit", vit), ("dinov2", dinov2), ("resnet", resnet)];

fn vit(config: &Config, labels: Labels) -> Result<ImagePlan> {
    let body = patches::vit(config)?;
    let pooled = Step::dense("pooler.dense", config.size("pooler_output_size", body.stack.sizes.width)?);
    let pooler =
        HeadDescription::new(Reads::FirstToken, [pooled, Step::Activate(config.activation("pooler_act", "tanh")?)]);
    let plan = ImagePlan::new("vit", Body::Patches(body.into()), (Reads::FirstToken, "classifier"), labels);
    Ok(ImagePlan { pooler: Some(pooler), ..plan })
}

fn dinov2(config: &Config, labels: Labels) -> Result<ImagePlan> {
    Ok(ImagePlan::new(
        "dinov2",
        Body::Patches(patches::dinov2(config)?.into()),
        (Reads::FirstAndMean, "classifier"),
        labels,
    ))
}

fn resnet(config: &Config, labels: Labels) -> Result<ImagePlan> {
    Ok(ImagePlan::new(
        "resnet",
        Body::Residual(resnet::describe(config)?),
        (Reads::ChannelMeans, "classifier.1"),
        labels,
    ))
}

impl ImagePlan {
    fn new(prefix: Name, body: Body, (reads, name): (Reads, Name), labels: Labels) -> ImagePlan {
        let classifier = HeadDescription::new(reads, [Step::dense(name, labels.names.len())]);
        ImagePlan { prefix, body, pooler: None, classifier, labels }
    }

    pub fn read(config: &Config) -> Result<ImagePlan> {
        if !timm::is_timm(config) {
            return config.family(&FAMILIES)?(config, Labels::read(config)?);
        }
        let timm::TimmModel { body, classes, dropout } = timm::describe(config)?;
        let labels = Labels::read_timm(config, classes)?;
        let mut plan = ImagePlan::new("", Body::Residual(body), (Reads::ChannelMeans, "fc"), labels);
        plan.classifier.steps.insert(0, Step::Drop(dropout));
        Ok(plan)
    }

    pub fn load(mut self, checkpoint: &Checkpoint, device: &Device) -> Result<ImageEncoder> {
        let weights = checkpoint.weights()?;
        let prefix = weights.prefix(self.prefix);
        if let Body::Patches(body) = &mut self.body {
            body.mask_token = weights.shape(&joined(prefix, "embeddings.mask_token")).map(|shape| shape.to_vec());
        }
        let has_head = self.classifier.matrices().all(|name| weights.contains(&name));
        let network = self.build(prefix, has_head, Some(&weights), &mut checkpoint.init(device))?;
        weights.load_with_heads(&network, &*network.body, prefix)?;
        Ok(network)
    }

    fn build(self, prefix: &str, has_head: bool, weights: Option<&Weights>, init: &mut Init) -> Result<ImageEncoder> {
        let (body, width): (Box<dyn Layer>, _) = match &self.body {
            Body::Patches(body) => (Box::new(VisionTransformer::new(body, init)?), body.stack.sizes.width),
            Body::Residual(body) => (Box::new(ResNet::new(body, init)?), body.width()),
        };
        let has_pooler = weights.is_some_and(|weights| weights.contains(&joined(prefix, "pooler.dense.weight")));
        let pooler = self.pooler.filter(|_| has_pooler).map(|pooler| Head::new(&pooler, width, init)).transpose()?;
        let mut labels = self.labels;
        labels.names.retain(|_| has_head);
        Ok(ImageEncoder {
            body: Named::new(prefix, body),
            pooler: pooler.map(|pooler| Named::new(prefix, pooler)),
            head: (!labels.names.is_empty()).then(|| Head::new(&self.classifier, width, init)).transpose()?,
            mode: Mode::default(),
            labels,
        })
    }
}

impl ImageEncoder {
    /// Loads the network in evaluation mode.
    pub fn load(source: impl Into<Pretrained>, device: &Device) -> Result<ImageEncoder> {
        let checkpoint = Checkpoint::open(source)?;
        ImagePlan::read(&checkpoint.config)?.load(&checkpoint, device)
    }

    /// A new network from the text of a `config.json`, in training mode. It has a classifier if the config is timm's,
    /// or its `architectures` name one.
    pub fn from_config(json: &str, init: &mut Init) -> Result<ImageEncoder> {
        let config = Config::parse(json, "the config")?;
        let (plan, classes) = (ImagePlan::read(&config)?, config.or("architectures", Vec::<String>::new())?);
        let has_head = timm::is_timm(&config) || classes.iter().any(|class| class.ends_with("ForImageClassification"));
        let prefix = if has_head { plan.prefix } else { "" };
        plan.build(prefix, has_head, None, init)
    }

    /// A transformer's tokens after the last norm, `[batch, 1 + patches, width]` with the class token first, or a
    /// ResNet's last feature map. DINOv2 and ResNets take pictures of any size.
    #[doc(alias("last_hidden_state", "forward_features"))]
    pub fn hidden_states(&self, pixels: &Tensor) -> Result<Tensor> {
        self.body.forward(pixels)
    }

    /// What ViT's pooler makes of [`hidden_states`](Self::hidden_states). Not every model has one.
    pub fn pooler_output(&self, hidden_states: &Tensor) -> Result<Tensor> {
        let Some(pooler) = &self.pooler else { bail!(Unsupported, "the model has no pooler") };
        pooler.forward(hidden_states, None)
    }

    /// The classifier's output, `[batch, labels]`. A model without one gives an error.
    pub fn logits(&self, pixels: &Tensor) -> Result<Tensor> {
        let Some(head) = &self.head else {
            bail!(Unsupported, "the model has no classifier, so it gives hidden states only")
        };
        head.forward(&self.hidden_states(pixels)?, None)
    }

    /// The names of the classes. A model without a classifier has none.
    pub fn labels(&self) -> &[String] {
        &self.labels.names
    }

    pub(crate) fn is_training(&self) -> bool {
        self.mode.is_training()
    }

    pub(crate) fn classes(&self) -> &Labels {
        &self.labels
    }
}

impl fmt::Debug for ImageEncoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ImageEncoder").field("parameters", &self.parameter_count()).finish_non_exhaustive()
    }
}

/// `pixels` in the dtype of the first convolution's `weight`, whose channels they must have.
fn checked(pixels: &Tensor, weight: &Param) -> Result<Tensor> {
    let (shape, dtype, channels) = (pixels.shape(), pixels.dtype(), weight.shape()[1]);
    ensure!(dtype.is_float(), DType, "the pictures must be floats, as an ImageProcessor prepares them, not {dtype}");
    let fits = shape.len() == 4 && shape[1] == channels;
    ensure!(fits, Shape, "the pictures must be [batch, {channels}, height, width], not {shape}");
    pixels.cast(weight.dtype())
}
