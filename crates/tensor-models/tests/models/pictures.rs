//! Preparing and classifying pictures.

use serde_json::{Value, json};
use tensor_core::{DType, Result, Tensor, s};
use tensor_models::{ImageClassifier, ImageEncoder, ImageProcessor};
use tensor_nn::Module;

use crate::encoder_fixture::{fill, init};
use crate::fixture::{Folder, assert_near, assert_refused, changed};

/// Its red is the row's number, its green the column's, and its blue 200.
fn picture(height: usize, width: usize) -> Result<Tensor> {
    let bytes = (0..height * width).flat_map(|at| [(at / width) as u8, (at % width) as u8, 200]).collect();
    Tensor::from_vec(bytes, [height, width, 3], &tensor_cpu::device())
}

fn processor(config: Value, settings: Value) -> Result<ImageProcessor> {
    let folder =
        Folder(tempfile::tempdir()?).with("config.json", config)?.with("preprocessor_config.json", settings)?;
    ImageProcessor::load(folder.0.path())
}

/// It leaves the bytes' values as they are.
fn unscaled(family: &str, settings: Value) -> Result<ImageProcessor> {
    processor(json!({"model_type": family}), changed(json!({"do_rescale": false, "do_normalize": false}), settings))
}

/// The rows and the columns of a [`picture`] that the result's come from.
fn sources(prepared: Tensor) -> Result<(Vec<f32>, Vec<f32>)> {
    Ok((prepared.slice(s![0, .., 0])?.to_vec()?, prepared.slice(s![1, 0, ..])?.to_vec()?))
}

#[test]
fn each_kind_of_processor_resizes_and_crops_in_its_own_way() -> Result<()> {
    let picture = picture(24, 48)?;
    let nearest =
        |family, settings| sources(unscaled(family, changed(json!({"resample": 0}), settings))?.prepare(&picture)?);
    assert_eq!(nearest("vit", json!({"size": 2}))?, (vec![6.0, 18.0], vec![12.0, 36.0]));
    assert_eq!(nearest("clip", json!({"size": 4, "crop_size": 2}))?, (vec![9.0, 15.0], vec![21.0, 27.0]));
    assert_eq!(nearest("resnet", json!({"size": 2, "crop_pct": 0.5}))?, (vec![9.0, 15.0], vec![21.0, 27.0]));
    let cropped = json!({"do_resize": false, "crop_size": {"height": 1, "width": 3}});
    assert_eq!(nearest("dinov2", cropped)?, (vec![11.0], vec![22.0, 23.0, 24.0]));
    assert_eq!(unscaled("resnet", json!({"size": {"shortest_edge": 384}}))?.prepare(&picture)?.dims(), [3, 384, 384]);
    Ok(())
}

#[test]
fn a_large_picture_is_averaged_and_normalised() -> Result<()> {
    // Black and white squares of one pixel, in several strips.
    let bytes = (0..701 * 501).flat_map(|at| [if at % 2 == 0 { 0u8 } else { 200 }; 3]).collect();
    let board = Tensor::from_vec(bytes, [701, 501, 3], &tensor_cpu::device())?;
    let settings = json!({"size": 4, "rescale_factor": 0.01, "image_mean": [0.0, 1.0, 2.0], "image_std": 0.5});
    let prepared = processor(json!({"model_type": "vit"}), settings)?.prepare(&board)?;
    assert_near(
        &prepared,
        &Tensor::new([[[2.0f32]], [[0.0]], [[-2.0]]], board.device())?.expand([3, 4, 4])?,
        1e-5,
        "board",
    );
    Ok(())
}

#[test]
fn grey_and_colour_convert_and_a_small_picture_gets_a_border() -> Result<()> {
    let (cpu, settings) =
        (tensor_cpu::device(), json!({"do_resize": false, "do_rescale": false, "do_normalize": false}));
    let grey = processor(json!({"model_type": "vit", "num_channels": 1}), settings)?;
    assert_eq!(grey.prepare(&Tensor::new([[[100u8, 50, 200]]], &cpu)?)?.to_vec::<f32>()?, [82.0]);
    let bordered = unscaled("clip", json!({"do_resize": false, "crop_size": [1, 4]}))?;
    assert_eq!(bordered.prepare(&Tensor::new([[[7u8]]], &cpu)?)?.to_vec::<f32>()?, [0.0, 7.0, 0.0, 0.0].repeat(3));
    Ok(())
}

#[test]
fn a_picture_or_a_setting_that_cannot_be_used_is_refused() -> Result<()> {
    let processor = unscaled("clip", json!({}))?;
    assert_refused(processor.prepare(&picture(4, 4)?.cast(DType::F32)?), "u8");
    assert_refused(processor.prepare(&picture(4, 4)?.permute([2, 0, 1])?), "4 channels");
    assert_refused(processor.prepare(&picture(0, 4)?), "not empty");
    assert_refused(processor.prepare(&picture(1, 5000)?), "limit");
    assert_refused(unscaled("vit", json!({"resample": 1})), "resample");
    assert_refused(unscaled("vit", json!({"image_processor_type": "HeronImageProcessor"})), "Heron");
    assert_refused(unscaled("vit", json!({"size": {"longest_edge": 8}})), "shortest_edge");
    assert_refused(unscaled("vit", json!({"size": 1 << 20})), "size");
    Ok(())
}

#[test]
fn timms_settings_and_labels_are_honoured() -> Result<()> {
    let config = json!({
        "architecture": "resnet18", "num_classes": 2, "model_args": {"layers": [1], "channels": [4]},
        "label_names": ["n1", "n2"], "label_descriptions": {"n2": "heron"},
        "pretrained_cfg": {
            "input_size": [3, 5, 5], "crop_pct": 0.625, "interpolation": "nearest", "mean": [0.1, 0.2, 0.3], "std": [2.0],
        },
    });
    let folder = Folder::of(&config, &fill(ImageEncoder::from_config(&config.to_string(), &mut init())?)?)?;
    let classifier = ImageClassifier::load(folder.0.path(), &tensor_cpu::device())?;
    assert_eq!(classifier.network().labels(), ["n1", "heron"]);

    // The shorter side is 8 already. Torchvision rounds the margins of 1.5 and 2.5 to 2.
    let (wide, mean) = (picture(8, 10)?, Tensor::new([0.1f32, 0.2, 0.3], &tensor_cpu::device())?);
    let pixels = wide.slice(s![2..7, 2..7])?.div(255.0)?.sub(mean)?.div(2.0)?.permute([2, 0, 1])?;
    assert_near(&ImageProcessor::load(folder.0.path())?.prepare(&wide)?, &pixels, 1e-6, "pixels");

    let wanted = classifier.network().logits(&pixels.unsqueeze(0)?)?.softmax(1)?.to_vec::<f32>()?;
    let predictions = classifier.classify(&[vec![picture(30, 9)?; 20], vec![wide]].concat())?;
    assert_eq!(predictions.len(), 21);
    assert!(predictions[20].iter().all(|prediction| (prediction.score() - wanted[prediction.class()]).abs() < 1e-5));

    // Batch norm would learn from the pictures.
    classifier.network().train();
    assert_refused(classifier.classify(&[picture(8, 8)?]), "eval()");
    Ok(())
}

#[test]
fn a_step_that_is_null_is_left_out() -> Result<()> {
    let steps = json!({"do_resize": null, "do_center_crop": null, "do_rescale": null, "do_normalize": null});
    let folder = Folder(tempfile::tempdir()?).with("config.json", json!({"model_type": "clip"}))?;
    let processor = ImageProcessor::load(folder.with("preprocessor_config.json", steps)?.0.path())?;
    let pixels = processor.prepare(&Tensor::new([[[1u8, 2, 3]]], &tensor_cpu::device())?)?;
    assert_eq!(pixels.to_vec::<f32>()?, [1.0, 2.0, 3.0]);
    Ok(())
}
