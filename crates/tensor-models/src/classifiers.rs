//! Names the class of a text or of a picture, with the model's own labels.

use tensor_core::{Device, Result, Tensor, no_grad};

use crate::checkpoint::Checkpoint;
use crate::error::refuse_training;
use crate::image_encoder::ImagePlan;
use crate::text_batches::{Row, TextBatches, each};
use crate::text_encoder::EncoderPlan;
use crate::{ImageEncoder, ImageProcessor, Prediction, Pretrained, TextEncoder};

/// Classifies texts, or pairs of texts.
///
/// ```no_run
/// # use tensor_models::TextClassifier;
/// let name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english";
/// let classifier = TextClassifier::load(name, &tensor_cpu::device())?;
/// for predictions in classifier.classify(&["A joy to watch.", "I left early."])? {
///     println!("{} {:.3}", predictions[0].label(), predictions[0].score());
/// }
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Debug)]
pub struct TextClassifier {
    network: TextEncoder,
    batches: TextBatches,
}

impl TextClassifier {
    /// Loads a model with the head of Transformers' `ForSequenceClassification`.
    pub fn load(source: impl Into<Pretrained>, device: &Device) -> Result<TextClassifier> {
        let checkpoint = Checkpoint::open(source)?;
        let (plan, mut batches) = (EncoderPlan::read(&checkpoint.config)?, TextBatches::read(&checkpoint)?);
        let network = plan.load_classifier(&checkpoint, device)?;
        (batches.max_length, batches.truncates) = (network.context_length(), false);
        Ok(TextClassifier { network, batches })
    }

    /// Cuts each input to this many tokens, counting the special ones. Without this, an input that the network's
    /// context cannot hold is refused.
    pub fn with_max_length(mut self, tokens: usize) -> Result<TextClassifier> {
        self.batches.cut_to(tokens, &self.network).map(|()| self)
    }

    /// The network, which can be trained in place.
    pub fn network(&self) -> &TextEncoder {
        &self.network
    }

    /// For each text, all classes, the best first. Pass all texts at once: they are sorted by length and run in
    /// batches.
    pub fn classify(&self, texts: &[impl AsRef<str>]) -> Result<Vec<Vec<Prediction>>> {
        self.rank(each(texts, |text| self.batches.row(text.as_ref()))?)
    }

    /// The same for pairs, such as a premise and a hypothesis.
    pub fn classify_pairs(&self, pairs: &[(impl AsRef<str>, impl AsRef<str>)]) -> Result<Vec<Vec<Prediction>>> {
        self.rank(each(pairs, |(first, second)| self.batches.paired_with(first.as_ref())?(second.as_ref()))?)
    }

    fn rank(&self, rows: Vec<Row>) -> Result<Vec<Vec<Prediction>>> {
        let count = self.network.labels().len();
        self.network
            .classes()
            .rank(&self.batches.run(&rows, &self.network, count, |inputs, _| self.network.logits(inputs))?.checked()?)
    }
}

/// Enough pictures to fill a GPU, and few enough that ViT's activations take about 100 MiB.
const BATCH_PICTURES: usize = 16;

/// Classifies pictures of any size, which it resizes, crops and normalises as the model's files say.
///
/// ```no_run
/// # use tensor_core::Tensor;
/// # use tensor_models::ImageClassifier;
/// # let (cpu, rgb, height, width) = (tensor_cpu::device(), vec![0u8; 3], 1, 1);
/// let classifier = ImageClassifier::load("google/vit-base-patch16-224", &cpu)?;
/// let picture = Tensor::from_vec(rgb, [height, width, 3], &cpu)?;
/// for prediction in &classifier.classify(&[picture])?[0][..5] {
///     println!("{:.3} {}", prediction.score(), prediction.label());
/// }
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Debug)]
pub struct ImageClassifier {
    network: ImageEncoder,
    processor: ImageProcessor,
    device: Device,
}

impl ImageClassifier {
    /// Loads any model that [`ImageEncoder`] can, if it has a classifier.
    pub fn load(source: impl Into<Pretrained>, device: &Device) -> Result<ImageClassifier> {
        let checkpoint = Checkpoint::open(source)?;
        let (plan, processor) = (ImagePlan::read(&checkpoint.config)?, ImageProcessor::from_checkpoint(&checkpoint)?);
        let network = plan.load(&checkpoint, device)?;
        if network.labels().is_empty() {
            return Err(checkpoint.config.refuse("the model has no classifier"));
        }
        Ok(ImageClassifier { network, processor, device: device.clone() })
    }

    /// The network, which can be trained in place.
    pub fn network(&self) -> &ImageEncoder {
        &self.network
    }

    /// For each picture, all classes, the best first. A picture is what [`ImageProcessor::prepare`] takes, on any
    /// device.
    pub fn classify(&self, pictures: &[impl AsRef<Tensor>]) -> Result<Vec<Vec<Prediction>>> {
        refuse_training(self.network.is_training())?;
        let mut predictions = Vec::new();
        for batch in pictures.chunks(BATCH_PICTURES) {
            let prepare = |picture: &Tensor| self.processor.prepare(picture)?.to_device(&self.device);
            let prepared = batch.iter().map(|picture| prepare(picture.as_ref())).collect::<Result<Vec<_>>>()?;
            // Without a crop, the sizes may still differ.
            for alike in prepared.chunk_by(|a, b| a.dims() == b.dims()) {
                let logits = no_grad(|| self.network.logits(&Tensor::stack(alike, 0)?))?;
                predictions.extend(self.network.classes().rank(&logits)?);
            }
        }
        Ok(predictions)
    }
}
