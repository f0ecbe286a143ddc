//! Convolutions with a window of one element, which are plain products for each image and group.

use tensor_core::Result;
use tensor_core::backend::{Layout, Product, Products, View, ViewMut};

use super::geometry::Geometry;
use crate::Cpu;

/// Small images are better joined, as the direct method does. Those of one pixel are the columns of one product.
pub(super) fn suits(geometry: &Geometry) -> bool {
    geometry.is_pointwise()
        && (!(2..128).contains(&geometry.output_plane()) || geometry.images == 1)
        && geometry.inputs > 1
}

/// `target = weight @ source + bias`; or with `adjoint`, `weight^T @ source`.
pub(super) fn multiply(
    cpu: &Cpu,
    geometry: &Geometry,
    adjoint: bool,
    [source, weight]: [View<'_>; 2],
    bias: Option<View<'_>>,
    target: ViewMut<'_>,
) -> Result<()> {
    let (&Geometry { images, groups, inputs, outputs, .. }, plane) = (geometry, geometry.output_plane());
    let (images, columns) = if plane == 1 { (1, images) } else { (images, plane) };
    let planes = |channels: usize, like: &Layout| {
        let image = groups * channels * plane;
        let strides = [image, channels * plane, plane, if plane == 1 { image } else { 1 }];
        Layout::new(&[images, groups, channels, columns], &strides, like.offset())
    };
    let mut filters =
        Layout::new(&[images, groups, outputs, inputs], &[0, outputs * inputs, inputs, 1], weight.layout.offset());
    if adjoint {
        filters = filters.permuted(&[0, 1, 3, 2]);
    }
    let (from, to) = (planes(filters.dims()[3], source.layout), planes(filters.dims()[2], target.layout));
    let biases = Layout::new(to.dims(), &[0, outputs, 1, 0], bias.map_or(0, |bias| bias.layout.offset()));
    let product = Product {
        left: View { layout: &filters, ..weight },
        right: View { layout: &from, ..source },
        bias: bias.map(|bias| View { layout: &biases, ..bias }),
        alpha: 1.0,
        beta: 0.0,
    };
    cpu.matmul(product, ViewMut { buffer: target.buffer, dtype: target.dtype, layout: &to })
}
