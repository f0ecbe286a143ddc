//! Names what a picture shows.

use std::error::Error;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use image::{DynamicImage, ImageDecoder, ImageReader, ImageResult, RgbImage};
use tensor_core::Tensor;
use tensor_models::ImageClassifier;

/// The first word of the WordNet synset of each of ImageNet's 1,000 classes, which timm's models leave unnamed.
const IMAGENET_CLASSES: &str = include_str!("../imagenet-classes.txt");

/// Prints the five likeliest classes of a picture.
#[derive(Parser)]
struct Arguments {
    /// A PNG or JPEG file
    picture: PathBuf,
    /// A ViT, DINOv2 or ResNet with a classifier: a Hugging Face id, or a folder
    #[arg(long, value_name = "ID_OR_DIR", default_value = "timm/resnet18.a1_in1k")]
    model: String,
    /// cpu, cuda or wgpu
    #[arg(long, value_name = "D", default_value = "cpu")]
    device: String,
}

fn read_upright(path: &Path) -> ImageResult<RgbImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture.into_rgb8())
}

fn run(Arguments { picture, model, device }: Arguments) -> Result<(), Box<dyn Error>> {
    let picture = read_upright(&picture).map_err(|error| format!("{}: {error}", picture.display()))?;
    let (device, shape) = (devices::open(&device)?, [picture.height(), picture.width(), 3]);
    let classifier = ImageClassifier::load(model, &device)?;
    let predictions = classifier.classify(&[Tensor::from_vec(picture.into_raw(), shape, &device)?])?.remove(0);

    let imagenet: Vec<&str> = IMAGENET_CLASSES.lines().collect();
    let is_imagenet = predictions.len() == imagenet.len() && classifier.network().labels()[0] == "LABEL_0";
    for prediction in predictions.iter().take(5) {
        let label = if is_imagenet { imagenet[prediction.class()] } else { prediction.label() };
        writeln!(io::stdout(), "{:5.1}%  {label}", prediction.score() * 100.0)?;
    }
    Ok(())
}

fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
