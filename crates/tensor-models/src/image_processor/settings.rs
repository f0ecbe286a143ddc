//! Reads how a model's pictures are prepared: from `preprocessor_config.json`, or from timm's `pretrained_cfg`.

use serde_json::Value;
use tensor_core::{InterpolateMode, Result};

use super::{Crop, ImageProcessor, Resize};
use crate::checkpoint::{Checkpoint, Config};
use crate::image_encoder::timm;

/// No model in use reads more than about a thousand pixels a side.
const MAX_SIDE: usize = 4096;
/// From this size on, ConvNeXt's processor stretches the picture and no longer crops it.
const CONVNEXT_STRETCHES_FROM: usize = 384;

type Statistics = [[f32; 3]; 2];
/// The mean and the deviation of red, green and blue.
const HALVES: Statistics = [[0.5; 3]; 2];
const IMAGENET: Statistics = [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]];
const CLIP: Statistics = [[0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.2613026, 0.2757771]];

/// By Pillow's numbers, and by its names.
const FILTERS: [(&str, InterpolateMode); 6] = [
    ("0", InterpolateMode::NearestExact),
    ("2", InterpolateMode::LinearAntialias),
    ("3", InterpolateMode::CubicAntialias),
    ("nearest", InterpolateMode::NearestExact),
    ("bilinear", InterpolateMode::LinearAntialias),
    ("bicubic", InterpolateMode::CubicAntialias),
];

/// The defaults of one of Transformers' classes.
#[derive(Clone, Copy, PartialEq)]
struct Class {
    size: usize,
    /// Whether one number as the size means both sides, or else the shorter.
    is_square: bool,
    filter: usize,
    /// The side of the crop, if there is one by default.
    crop: Option<usize>,
    statistics: Statistics,
}

const VIT: Class = Class { size: 224, is_square: true, filter: 2, crop: None, statistics: HALVES };
const DEIT: Class = Class { size: 256, filter: 3, crop: Some(224), ..VIT };
const BIT: Class = Class { size: 224, is_square: false, filter: 3, crop: Some(224), statistics: CLIP };
const CONVNEXT: Class = Class { size: 384, is_square: false, filter: 3, ..VIT };

const CLASSES: [(&str, Class); 5] = [("ViT", VIT), ("DeiT", DEIT), ("Bit", BIT), ("CLIP", BIT), ("ConvNext", CONVNEXT)];
const FAMILIES: [(&str, Class); 4] = [("vit", VIT), ("dinov2", BIT), ("clip", BIT), ("resnet", CONVNEXT)];

pub(super) fn read(checkpoint: &Checkpoint) -> Result<ImageProcessor> {
    let network = &checkpoint.config;
    if timm::is_timm(network) {
        return of_timm(&timm::pretrained_cfg(network)?, timm::channels(network)?);
    }
    let channels = network.section("vision_config")?.as_ref().unwrap_or(network).size("num_channels", 3)?;
    of_transformers(&checkpoint.processor_config("image_processor")?, network, channels)
}

fn of_transformers(config: &Config, network: &Config, channels: usize) -> Result<ImageProcessor> {
    let key = config.either("image_processor_type", "feature_extractor_type");
    let class = match config.get::<String>(key)? {
        Some(name) => {
            let suffixes = ["Fast", "Pil", "ImageProcessor", "FeatureExtractor"];
            config.look_up(key, suffixes.iter().fold(&*name, |name, suffix| name.trim_end_matches(suffix)), &CLASSES)?
        }
        None => network.family(&FAMILIES)?,
    };
    config.expect("do_pad", false)?;
    config.expect("use_square_size", false)?;

    // A step that is `null` is left out.
    let is_on = |key, default| config.nullable(key, |key| config.or(key, default)).map(|step| step == Some(true));

    let mut crops = Vec::new();
    let mut resize = Some(size(config, "size", class.size, config.or("default_to_square", class.is_square)?)?);
    if !is_on("do_resize", true)? {
        resize = None;
    } else if class == CONVNEXT {
        let Some(Resize::Shorter(side)) = resize else { return Err(config.invalid("size must have a shortest_edge")) };
        resize = Some(Resize::Exactly([side; 2]));
        if side < CONVNEXT_STRETCHES_FROM {
            resize = Some(Resize::Shorter(before_crop(config, side)?));
            crops.push(Crop { size: [side; 2], rounds_to_even: false });
        }
    }
    if is_on("do_center_crop", class.crop.is_some())? {
        let Resize::Exactly(size) = size(config, "crop_size", class.crop.unwrap_or(0), true)? else {
            return Err(config.invalid("crop_size must have a height and a width"));
        };
        crops.push(Crop { size, rounds_to_even: false });
    }
    let statistics = |key, default: [f32; 3], neutral: f32| match is_on("do_normalize", true)? {
        true => per_channel(config, key, default, channels),
        false => Ok(vec![neutral; channels]),
    };
    ImageProcessor {
        resize,
        filter: config.look_up("resample", &config.or("resample", class.filter)?.to_string(), &FILTERS[..3])?,
        crops,
        scale: if is_on("do_rescale", true)? { config.positive("rescale_factor", 1.0 / 255.0)? } else { 1.0 },
        mean: statistics("image_mean", class.statistics[0], 0.0)?,
        deviation: statistics("image_std", class.statistics[1], 1.0)?,
    }
    .checked(config)
}

fn of_timm(config: &Config, channels: usize) -> Result<ImageProcessor> {
    let [_, height, width]: [usize; 3] = config.or("input_size", [3, 224, 224])?;
    let size = [config.at_most("input_size", height, MAX_SIDE)?, config.at_most("input_size", width, MAX_SIDE)?];
    let larger = [before_crop(config, height)?, before_crop(config, width)?];
    let centred = if larger[0] == larger[1] { Resize::Shorter(larger[0]) } else { Resize::Covering(larger) };
    ImageProcessor {
        resize: Some(config.choice(
            "crop_mode",
            "center",
            &[("center", centred), ("squash", Resize::Exactly(larger))],
        )?),
        filter: config.choice("interpolation", "bicubic", &FILTERS[3..])?,
        crops: vec![Crop { size, rounds_to_even: true }],
        scale: 1.0 / 255.0,
        mean: per_channel(config, "mean", IMAGENET[0], channels)?,
        deviation: per_channel(config, "std", IMAGENET[1], channels)?,
    }
    .checked(config)
}

/// The side of which the fraction `crop_pct` is `side`.
fn before_crop(config: &Config, side: usize) -> Result<usize> {
    config.at_most("the size over crop_pct", (side as f64 / config.positive("crop_pct", 0.875)?) as usize, MAX_SIDE)
}

fn size(config: &Config, key: &str, default: usize, is_square: bool) -> Result<Resize> {
    let side = |side| config.at_most(key, side, MAX_SIDE);
    let sides = |[height, width]: [usize; 2]| Ok(Resize::Exactly([side(height)?, side(width)?]));
    match config.value(key) {
        Some(Value::Array(_)) => sides(config.require(key)?),
        Some(Value::Object(_)) => {
            let size = config.section_or_empty(key)?;
            match size.keys().count() {
                1 if size.is_set("shortest_edge") => Ok(Resize::Shorter(side(size.require("shortest_edge")?)?)),
                2 if size.is_set("height") => sides([size.require("height")?, size.require("width")?]),
                _ => Err(size.refuse("only a shortest_edge alone, or a height and a width, are supported")),
            }
        }
        _ if is_square => sides([config.or(key, default)?; 2]),
        _ => Ok(Resize::Shorter(side(config.or(key, default)?)?)),
    }
}

/// One number stands for all channels, and so do equal ones.
fn per_channel(config: &Config, key: &str, default: [f32; 3], channels: usize) -> Result<Vec<f32>> {
    let values = match config.value(key) {
        Some(Value::Number(_)) => vec![config.require(key)?],
        _ => config.or(key, default.to_vec())?,
    };
    match values[..] {
        _ if values.len() == channels => Ok(values),
        [first, ..] if values.iter().all(|&value| value == first) => Ok(vec![first; channels]),
        _ => Err(config.invalid(format_args!("{key} has {} values, but the model {channels} channels", values.len()))),
    }
}

impl ImageProcessor {
    fn checked(self, config: &Config) -> Result<ImageProcessor> {
        if self.deviation.contains(&0.0) { Err(config.invalid("a standard deviation is 0")) } else { Ok(self) }
    }
}

impl Checkpoint {
    /// `preprocessor_config.json`. A processor that has a tokenizer too is saved as sections of another file.
    pub fn processor_config(&self, section: &str) -> Result<Config> {
        let nested = self.config_or_empty("processor_config.json")?.section(section)?;
        nested.map_or_else(|| Config::read(&self.file("preprocessor_config.json")?), Ok)
    }
}
