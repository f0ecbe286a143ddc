//! The operators of object detectors, whose boxes steer them from the host.

use tensor_core::{DType, Result, Tensor, autocast};

use super::axes::along;
use super::{Kernel, kernel, widened};
use crate::error::{bail, ensure};
use crate::graph::Spec;
use crate::limits::{saturated_size, table_size};

/// The least and the greatest coordinate along each axis.
type Rectangle = [[f32; 2]; 2];

fn overlap(a: &Rectangle, b: &Rectangle) -> f32 {
    let area = |sides: &Rectangle| sides.iter().map(|[low, high]| (high - low).max(0.0)).product::<f32>();
    let shared = area(&[0, 1].map(|axis| [a[axis][0].max(b[axis][0]), a[axis][1].min(b[axis][1])]));
    if shared > 0.0 { shared / (area(a) + area(b) - shared) } else { 0.0 }
}

pub fn non_max_suppression(spec: &Spec) -> Result<Kernel> {
    let is_centred = spec.flag("center_point_box")?;
    kernel(move |args| {
        let (&[batch, count, 4], &[score_batch, classes, score_count]) = (args.dims(0)?, args.dims(1)?) else {
            bail!(Shape, "expected boxes [batch, count, 4] and scores [batch, classes, count]")
        };
        ensure!((batch, count) == (score_batch, score_count), Shape, "the boxes and the scores differ in number");
        let rectangle = |numbers: &[f64; 4]| -> Rectangle {
            [0, 1].map(|axis| match (numbers[axis] as f32, numbers[axis + 2] as f32) {
                (centre, size) if is_centred => [centre - size / 2.0, centre + size / 2.0],
                (one, other) => [one.min(other), one.max(other)],
            })
        };
        let (boxes, scores) =
            (args.floats(0)?.as_chunks().0.iter().map(rectangle).collect::<Vec<_>>(), args.floats(1)?);
        let (most, most_overlap) = (args.int_or(2, 0)?, args.float_or(3, 0.0)? as f32);
        let threshold = args.has(4).then(|| args.float_or(4, 0.0)).transpose()?;
        let mut selected = Vec::new();
        for (row, scores) in scores.chunks(count.max(1)).enumerate() {
            let (picture, class) = (row / classes, row % classes);
            let boxes = &boxes[picture * count..];
            let mut candidates: Vec<_> =
                (0..count).filter(|&index| threshold.is_none_or(|threshold| scores[index] > threshold)).collect();
            candidates.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
            let mut kept: Vec<usize> = Vec::new();
            for index in candidates {
                let is_apart = |&other: &usize| overlap(&boxes[index], &boxes[other]) <= most_overlap;
                if (kept.len() as i64) < most && kept.iter().all(is_apart) {
                    kept.push(index);
                    selected.extend([picture, class, index].map(|index| index as i64));
                }
            }
        }
        Tensor::from_slice(&selected, [selected.len() / 3, 3], args.device()?)
    })
}

/// For each bin, the two pixels on either side of each of its samples, and their weights.
fn roi_taps(start: f32, length: f32, bins: usize, samples: usize, size: usize) -> Result<(Vec<i64>, Vec<f32>)> {
    let (bin_length, last) = (length / bins as f32, size as f32 - 1.0);
    let taps = (0..table_size(&[bins, samples, 2])? / 2).flat_map(|index| {
        let (bin, sample) = ((index / samples) as f32, (index % samples) as f32);
        let position = start + bin * bin_length + (sample + 0.5) * bin_length / samples as f32;
        let share = if (-1.0..=last + 1.0).contains(&position) { 1.0 } else { 0.0 };
        let position = position.min(last).max(0.0);
        let below = position.floor();
        [(below, below + 1.0 - position), ((below + 1.0).min(last), position - below)]
            .map(|(i, w)| (i as i64, w * share))
    });
    Ok(taps.unzip())
}

/// A box along one axis.
struct Samples {
    /// By bin, then by sample.
    indices: Vec<i64>,
    weights: Vec<f32>,
    bins: usize,
    per_bin: usize,
}

impl Samples {
    /// The first pixel that is read, and `[bins, pixels from there]`, which takes the mean of each bin.
    fn as_matrix(&self, x: &Tensor) -> Result<(usize, Tensor)> {
        let [first, last] =
            [self.indices.iter().min(), self.indices.iter().max()].map(|end| end.map_or(0, |&i| i as usize));
        let span = last - first + 1;
        let mut matrix = vec![0.0; table_size(&[self.bins, span])?];
        for (tap, (&index, weight)) in self.indices.iter().zip(&self.weights).enumerate() {
            matrix[tap / (2 * self.per_bin) * span + index as usize - first] += weight / self.per_bin as f32;
        }
        Ok((first, Tensor::from_vec(matrix, [self.bins, span], x.device())?.cast(x.dtype())?))
    }
}

/// The means in the bins of one box, as two products with its part of a picture `[height, width, channels]`.
fn bin_means(picture: &Tensor, [down, across]: &[Samples; 2]) -> Result<Tensor> {
    let ((top, down), (left, across)) = (down.as_matrix(picture)?, across.as_matrix(picture)?);
    let part = picture.narrow(0, top, down.dims()[1])?.narrow(1, left, across.dims()[1])?;
    let rows = down.matmul(&part.flatten(1, 2)?)?.unflatten(1, &part.dims()[1..])?;
    across.matmul(&rows)
}

/// As in ONNX's tests and ONNX Runtime, the greatest is of the weighted pixels, not of the samples.
fn bin_maxima(picture: &Tensor, samples: &[Samples; 2]) -> Result<Tensor> {
    let mut terms = picture.clone();
    for (axis, Samples { indices, weights, bins, per_bin }) in samples.iter().enumerate().rev() {
        let indices = Tensor::from_slice(indices, indices.len(), picture.device())?;
        let weights = Tensor::from_slice(weights, weights.len(), picture.device())?.cast(picture.dtype())?;
        terms = terms.index_select(axis, &indices)?.mul(along(&weights, axis, terms.rank())?)?;
        terms = terms.unflatten(axis, [*bins, 2 * per_bin])?;
    }
    if terms.numel() == 0 { terms.sum([1, 3]) } else { terms.amax([1, 3]) }
}

pub fn roi_align(spec: &Spec) -> Result<Kernel> {
    let bins = [spec.count("output_height")?.unwrap_or(1), spec.count("output_width")?.unwrap_or(1)];
    let (averages, scale) =
        (spec.choice("mode", &[("avg", true), ("max", false)])?, spec.float_or("spatial_scale", 1.0)? as f32);
    let fixed_samples = Some(spec.int_or("sampling_ratio", 0)?).filter(|&samples| samples > 0).map(saturated_size);
    let modes = [("half_pixel", true), ("output_half_pixel", false)];
    let is_centred = spec.opset >= 16 && spec.choice("coordinate_transformation_mode", &modes)?;
    kernel(move |args| {
        let (x, corners, pictures) = (widened(&args.tensor(0)?)?, args.floats(1)?, args.sizes(2)?);
        let ((_, channels, height, width), count) = (x.dims4()?, pictures.len());
        ensure!(args.dims(1)? == [count, 4], Shape, "expected 4 coordinates for each of {count} boxes");
        if count == 0 {
            return Tensor::zeros([0, channels, bins[0], bins[1]], args.dtype(0)?, x.device());
        }
        ensure!(height.min(width) > 0, Shape, "the pictures have no pixels");
        let (x, mut results) = (x.permute([0, 2, 3, 1])?.contiguous()?, Vec::new());
        for (corners, picture) in corners.as_chunks::<4>().0.iter().zip(pictures) {
            let along = |axis: usize, size: usize| {
                let [start, end] =
                    [1 - axis, 3 - axis].map(|at| corners[at] as f32 * scale - if is_centred { 0.5 } else { 0.0 });
                let length = if is_centred { end - start } else { (end - start).max(1.0) };
                let (bins, per_bin) =
                    (bins[axis], fixed_samples.unwrap_or((length / bins[axis] as f32).ceil() as usize));
                roi_taps(start, length, bins, per_bin, size).map(|(indices, weights)| Samples {
                    indices,
                    weights,
                    bins,
                    per_bin,
                })
            };
            let (picture, samples) = (x.select(0, picture)?, [along(0, height)?, along(1, width)?]);
            let pool = if averages { bin_means } else { bin_maxima };
            results.push(autocast(DType::F32, || pool(&picture, &samples))?.permute([2, 0, 1])?);
        }
        Tensor::stack(&results, 0)?.cast(args.dtype(0)?)
    })
}
