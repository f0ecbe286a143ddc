//! The same elements in grids, tiles, turns and blocks of pixels.

use crate::args::resolve_dims;
use crate::call::op;
use crate::error::{Result, bail, ensure};
use crate::{Ints, Tensor};

impl Tensor {
    /// For vectors of sizes `m`, `n`, .., a view of each in the shape `[m, n, ..]`: PyTorch's `ij` indexing. For `xy`,
    /// swap the first two vectors, and the first two results.
    #[doc = example!(
        "let grids = Tensor::meshgrid(&[Tensor::new([1, 2], &cpu)?, Tensor::new([7, 8, 9], &cpu)?])?;",
        "assert_eq!(grids[0].to_vec::<i32>()?, [1, 1, 1, 2, 2, 2]);",
    )]
    #[track_caller]
    pub fn meshgrid(vectors: &[impl AsRef<Tensor>]) -> Result<Vec<Tensor>> {
        let vectors: Vec<&Tensor> = vectors.iter().map(AsRef::as_ref).collect();
        op("meshgrid", &vectors[..], || {
            ensure!(!vectors.is_empty(), InvalidArgument, "there must be at least one vector");
            let dims: Vec<usize> = vectors.iter().map(|vector| vector.numel()).collect();
            let spread = |(dim, vector): (usize, &&Tensor)| {
                ensure!(vector.rank() <= 1, Shape, "tensor {dim} is no vector");
                vectors[0].check_same_kind(vector)?;
                vector.reshaped(&[&[dims[dim]][..], &vec![1; dims.len() - dim - 1]].concat())?.expanded(&dims)
            };
            vectors.iter().enumerate().map(spread).collect()
        })
    }

    /// [`repeat`](Tensor::repeat), where too few counts are for the last dimensions.
    #[doc = example!("assert_eq!(Tensor::new([[1, 2]], &cpu)?.tile(2)?.to_vec::<i32>()?, [1, 2, 1, 2]);")]
    #[track_caller]
    pub fn tile(&self, counts: impl Ints) -> Result<Tensor> {
        let counts = counts.to_list();
        op("tile", self, || self.repeat([&vec![1; self.rank().saturating_sub(counts.len())][..], &counts].concat()))
    }

    /// Turned by `turns` right angles, from the first of two dimensions towards the second.
    #[doc = example!(
        "assert_eq!(Tensor::new([[1, 2], [3, 4]], &cpu)?.rot90(1, [0, 1])?.to_vec::<i32>()?, [2, 4, 1, 3]);",
    )]
    #[track_caller]
    pub fn rot90(&self, turns: i64, dims: impl Ints) -> Result<Tensor> {
        op("rot90", self, || {
            let [first, second] = resolve_dims(&dims.to_list(), self.rank())?[..] else {
                bail!(Shape, "expected two dimensions")
            };
            match turns.rem_euclid(4) {
                1 => self.flip(second)?.transpose(first, second),
                2 => self.flip([first, second]),
                3 => self.flip(first)?.transpose(first, second),
                _ => Ok(self.unchanged()),
            }
        })
    }

    /// From `[.., c * factor^2, h, w]` to `[.., c, h * factor, w * factor]`: channels become blocks of pixels.
    #[doc = example!("assert_eq!(Tensor::ones([8, 3, 3], DType::F32, &cpu)?.pixel_shuffle(2)?.dims(), [2, 6, 6]);")]
    #[track_caller]
    pub fn pixel_shuffle(&self, factor: usize) -> Result<Tensor> {
        op("pixel_shuffle", self, || {
            let ((batch, [channels, height, width]), block) = (self.pictures(factor)?, factor.saturating_mul(factor));
            ensure!(channels.is_multiple_of(block), Shape, "{channels} channels do not form blocks of {block}");
            let blocks = self.reshaped(&[batch.iter().product(), channels / block, factor, factor, height, width])?;
            blocks
                .permute([0, 1, 4, 2, 5, 3])?
                .reshaped(&[batch, &[channels / block, height * factor, width * factor]].concat())
        })
    }

    /// The inverse of [`pixel_shuffle`](Tensor::pixel_shuffle).
    #[doc = example!("assert_eq!(Tensor::ones([2, 6, 6], DType::F32, &cpu)?.pixel_unshuffle(2)?.dims(), [8, 3, 3]);")]
    #[track_caller]
    pub fn pixel_unshuffle(&self, factor: usize) -> Result<Tensor> {
        op("pixel_unshuffle", self, || {
            let (batch, [channels, height, width]) = self.pictures(factor)?;
            ensure!(
                height.is_multiple_of(factor) && width.is_multiple_of(factor),
                Shape,
                "{factor} does not divide the height and the width"
            );
            let (height, width) = (height / factor, width / factor);
            let blocks = self.reshaped(&[batch.iter().product(), channels, height, factor, width, factor])?;
            blocks
                .permute([0, 1, 3, 5, 2, 4])?
                .reshaped(&[batch, &[channels * factor * factor, height, width]].concat())
        })
    }

    fn pictures(&self, factor: usize) -> Result<(&[usize], [usize; 3])> {
        ensure!(factor > 0, InvalidArgument, "the factor must be positive");
        let Some((batch, &picture)) = self.dims().split_last_chunk() else {
            bail!(Shape, "expected [.., channels, height, width]")
        };
        Ok((batch, picture))
    }
}
