//! Exchange with other crates, each behind the feature of its name.

use crate::{Result, Tensor};

#[cfg(feature = "ndarray")]
impl Tensor {
    /// A tensor with a copy of an `ndarray` array's elements, in any layout.
    #[doc = example!(
        "let array = ndarray::array![[1, 2], [3, 4]];",
        "let tensor = Tensor::from_ndarray(&array.t(), &cpu)?;",
        "assert_eq!(tensor.to_ndarray::<i32>()?, array.t().into_dyn());",
    )]
    #[track_caller]
    pub fn from_ndarray<T: crate::Element, D: ndarray::Dimension>(
        array: &ndarray::ArrayRef<T, D>,
        device: &crate::Device,
    ) -> Result<Tensor> {
        crate::call::op("from_ndarray", (), || {
            let mut elements = super::create::host_vec(array.len())?;
            elements.extend(array.iter().copied());
            Tensor::from_vec(elements, array.shape(), device)
        })
    }

    /// An `ndarray` array with a copy of the elements. `T` must be the tensor's dtype.
    #[doc = example!("assert_eq!(Tensor::new([[1, 2]], &cpu)?.to_ndarray::<i32>()?[[0, 1]], 2);")]
    #[track_caller]
    pub fn to_ndarray<T: crate::Element>(&self) -> Result<ndarray::ArrayD<T>> {
        crate::call::op("to_ndarray", self, || {
            ndarray::ArrayD::from_shape_vec(self.dims(), self.to_vec()?)
                .or_else(|error| crate::error::bail!(Shape, "{error}"))
        })
    }
}

#[cfg(feature = "rayon")]
impl Tensor {
    /// [`iter`](Tensor::iter) as a parallel iterator. Scopes such as `no_grad` belong to a thread, so they do not reach
    /// into rayon's closures.
    #[doc = example!(
        "use rayon::prelude::*;",
        "let rows = Tensor::new([[1, 2], [3, 4]], &cpu)?.par_iter(0)?;",
        "assert_eq!(rows.map(|row| row.sum(..)?.item()).collect::<Result<Vec<i64>>>()?, [3, 7]);",
    )]
    #[track_caller]
    pub fn par_iter<D: crate::Int>(
        &self,
        dim: D,
    ) -> Result<impl rayon::iter::IndexedParallelIterator<Item = Tensor> + use<D>> {
        use rayon::iter::{IntoParallelIterator, ParallelIterator};
        let (count, view_at) = self.views_along("par_iter", dim.to_i64())?;
        Ok((0..count).into_par_iter().map(view_at))
    }
}
