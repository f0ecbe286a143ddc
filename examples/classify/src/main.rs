//! Names what a picture shows, with a ResNet that was trained on ImageNet.

use std::error::Error;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader, ImageResult, RgbImage};
use models::{Pretrained, ResNet};
use tensor_core::{DType, Tensor, no_grad};

const SIDE: u32 = 224;
/// The first word of the WordNet synset of each of ImageNet's 1,000 classes.
const CLASSES: &str = include_str!("../imagenet-classes.txt");

/// Prints the five likeliest ImageNet classes of a picture.
#[derive(Parser)]
struct Arguments {
    /// A PNG or JPEG file
    picture: PathBuf,
    /// timm's resnet18 or resnet34: a Hugging Face id, or a folder with config.json and model.safetensors
    #[arg(long, value_name = "ID_OR_DIR", default_value = "timm/resnet18.a1_in1k")]
    model: String,
    /// cpu, cuda or wgpu
    #[arg(long, value_name = "D", default_value = "cpu")]
    device: String,
}

/// The largest square in the middle of the picture, upright and at the network's size.
fn read_square(path: &Path) -> ImageResult<RgbImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    let side = picture.width().min(picture.height());
    let square = picture.crop_imm((picture.width() - side) / 2, (picture.height() - side) / 2, side, side);
    Ok(image::imageops::resize(&square.into_rgb8(), SIDE, SIDE, FilterType::CatmullRom))
}

fn run(Arguments { picture, model, device }: Arguments) -> Result<(), Box<dyn Error>> {
    let square = read_square(&picture).map_err(|error| format!("{}: {error}", picture.display()))?;
    let device = devices::open(&device)?;
    let model = ResNet::load(&Pretrained::open(|name| hub::file(&model, name))?, DType::F32, &device)?;

    let pixels = Tensor::from_vec(square.into_raw(), [1, SIDE, SIDE, 3], &device)?;
    let logits = no_grad(|| model.classify(&pixels))?.squeeze(0)?;
    let classes: Vec<&str> = CLASSES.lines().collect();
    if logits.numel() != classes.len() {
        return Err(format!("the model has {} classes, not ImageNet's {}", logits.numel(), classes.len()).into());
    }
    let (probabilities, best) = logits.softmax(0)?.topk(5, 0, true)?;
    for (probability, class) in probabilities.to_vec::<f32>()?.into_iter().zip(best.to_vec::<i64>()?) {
        writeln!(io::stdout(), "{:5.1}%  {}", probability * 100.0, classes[class as usize])?;
    }
    Ok(())
}

fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
