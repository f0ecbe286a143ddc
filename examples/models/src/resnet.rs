//! The residual networks that are made of pairs of 3 x 3 convolutions.

use serde::Deserialize;
use tensor_core::{DType, Device, PoolOptions, Result, Tensor};
use tensor_nn::{BatchNorm2d, Conv2d, Fill, Init, Layer, Linear, Module, Sequential};

use crate::Pretrained;

/// Of ImageNet's red, green and blue, on a scale from 0 to 1.
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

/// The number of blocks in each stage.
const RESNET18: [usize; 4] = [2, 2, 2, 2];
const RESNET34: [usize; 4] = [3, 4, 6, 3];

#[derive(Deserialize)]
struct Config {
    num_classes: usize,
}

/// ResNet-18 or ResNet-34, as in torchvision and timm.
#[derive(Module)]
pub struct ResNet {
    conv1: Conv2d,
    bn1: BatchNorm2d,
    layer1: Sequential,
    layer2: Sequential,
    layer3: Sequential,
    layer4: Sequential,
    fc: Linear,
}

impl ResNet {
    /// A new ResNet-18.
    pub fn resnet18(classes: usize, init: &mut Init) -> Result<ResNet> {
        ResNet::new(RESNET18, classes, init)
    }

    /// Loads one of timm's `resnet18` or `resnet34` models, in evaluation mode.
    pub fn load(files: &Pretrained<'_>, dtype: DType, device: &Device) -> Result<ResNet> {
        let depths = match files.architecture() {
            "resnet18" => RESNET18,
            "resnet34" => RESNET34,
            _ => return Err(files.unknown_architecture("resnet18 or resnet34")),
        };
        let model =
            ResNet::new(depths, files.config::<Config>()?.num_classes, &mut Init::empty(device).with_dtype(dtype))?;
        model.load_state_dict(&files.weights(device)?)?;
        model.eval();
        Ok(model)
    }

    /// The logits of `[batch, height, width, 3]` bytes of red, green and blue.
    pub fn classify(&self, pixels: &Tensor) -> Result<Tensor> {
        let (mean, deviation) = (Tensor::new(MEAN, pixels.device())?, Tensor::new(DEVIATION, pixels.device())?);
        let standardized = pixels.div(255.0)?.sub(mean)?.div(deviation)?;
        self.forward(&standardized.cast(self.fc.weight().dtype())?.permute([0, 3, 1, 2])?)
    }

    fn new(depths: [usize; 4], classes: usize, init: &mut Init) -> Result<ResNet> {
        Ok(ResNet {
            conv1: convolution(3, 64, 7, 2, init)?,
            bn1: BatchNorm2d::new(64, init)?,
            layer1: stage(64, 64, depths[0], init)?,
            layer2: stage(64, 128, depths[1], init)?,
            layer3: stage(128, 256, depths[2], init)?,
            layer4: stage(256, 512, depths[3], init)?,
            fc: Linear::new(512, classes, init)?,
        })
    }
}

/// From standardised pictures `[batch, 3, height, width]` to logits.
impl Layer for ResNet {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let stem = self.bn1.forward(&self.conv1.forward(x)?)?.relu()?;
        let mut x = stem.max_pool2d(PoolOptions::new(3).with_stride(2).with_padding(1))?;
        for stage in [&self.layer1, &self.layer2, &self.layer3, &self.layer4] {
            x = stage.forward(&x)?;
        }
        self.fc.forward(&x.mean([2, 3])?)
    }
}

fn convolution(inputs: usize, outputs: usize, kernel: usize, stride: usize, init: &mut Init) -> Result<Conv2d> {
    let layer = Conv2d::new(inputs, outputs, kernel, init)?.with_stride(stride).with_padding(kernel / 2).without_bias();
    init.refill(layer.weight(), Fill::KaimingNormalFanOut(2f64.sqrt()))?;
    Ok(layer)
}

fn stage(inputs: usize, outputs: usize, depth: usize, init: &mut Init) -> Result<Sequential> {
    let first = Sequential::new().with(Block::new(inputs, outputs, init)?);
    (1..depth).try_fold(first, |stage, _| Ok(stage.with(Block::new(outputs, outputs, init)?)))
}

#[derive(Module)]
struct Block {
    conv1: Conv2d,
    bn1: BatchNorm2d,
    conv2: Conv2d,
    bn2: BatchNorm2d,
    /// The shortcut: empty, and so the identity, unless the block changes the size.
    downsample: Sequential,
}

impl Block {
    /// A block that adds channels halves the picture's sides.
    fn new(inputs: usize, outputs: usize, init: &mut Init) -> Result<Block> {
        let (mut downsample, stride) = (Sequential::new(), if inputs == outputs { 1 } else { 2 });
        if stride > 1 {
            downsample.push(convolution(inputs, outputs, 1, stride, init)?);
            downsample.push(BatchNorm2d::new(outputs, init)?);
        }
        Ok(Block {
            conv1: convolution(inputs, outputs, 3, stride, init)?,
            bn1: BatchNorm2d::new(outputs, init)?,
            conv2: convolution(outputs, outputs, 3, 1, init)?,
            bn2: BatchNorm2d::new(outputs, init)?,
            downsample,
        })
    }
}

impl Layer for Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let hidden = self.bn1.forward(&self.conv1.forward(x)?)?.relu()?;
        self.bn2.forward(&self.conv2.forward(&hidden)?)?.add(self.downsample.forward(x)?)?.relu()
    }
}
