//! Gather and scatter, with popular indices and bad ones.

use tensor_core::backend::{Backend, Combine, OutOfRange, View, ViewMut};
use tensor_core::{DType, ErrorKind, Result};

use crate::gpu;
use crate::oracle::{Operand, agree, repeats};

fn scatter(
    dim: usize,
    combine: Combine,
    out_of_range: OutOfRange,
) -> impl Fn(&dyn Backend, &[View<'_>], &mut [ViewMut<'_>]) -> Result<()> {
    move |backend, inputs, outputs| {
        backend.scatter(outputs[0].reborrow(), dim, inputs[0], inputs[1], combine, out_of_range)
    }
}

#[test]
fn embeddings_gather_rows_of_any_alignment() -> Result<()> {
    let gpu = gpu!();
    for (dtype, width, pitch) in [(DType::BF16, 24, 24), (DType::BF16, 24, 26), (DType::U8, 7, 7), (DType::F64, 1, 1)] {
        let table = Operand::strided(dtype, &[50, width], &[pitch, 1], 0);
        let index = Operand::new(DType::U8, &[300, 1], |_, u| 25.0 * (u + 1.0)).broadcast_to(&[300, width]);
        agree(&gpu, &[&table, &index], &[&Operand::random(dtype, &[300, width])], |backend, inputs, outputs| {
            backend.gather(inputs[0], 0, inputs[1], outputs[0].reborrow())
        })?;
    }
    Ok(())
}

#[test]
fn embedding_gradients_of_a_large_batch_add_up_the_same_every_time() -> Result<()> {
    let gpu = gpu!();
    // Half of the tokens are padding.
    let index =
        Operand::new(DType::I64, &[3000, 1], |_, u| if u < 0.0 { 7.0 } else { 40.0 * u }).broadcast_to(&[3000, 5]);
    let add = || scatter(0, Combine::Add, OutOfRange::Fail);
    for dtype in [DType::I32, DType::Bool, DType::F64, DType::F32] {
        let (source, target) = (Operand::random(dtype, &[3000, 5]), Operand::strided(dtype, &[41, 5], &[1, 43], 2));
        agree(&gpu, &[&index, &source], &[&target], add())?;
    }
    repeats(&gpu, &[&index, &Operand::random(DType::F32, &[3000, 5])], &[&Operand::random(DType::F32, &[41, 5])], add())
}

#[test]
fn each_line_scatters_by_its_own_indices() -> Result<()> {
    let gpu = gpu!();
    let (source, target) = (Operand::random(DType::I16, &[3, 200, 2]), Operand::random(DType::I16, &[3, 211, 2]));
    let distinct = Operand::new(DType::I32, &[3, 200, 2], |i, _| (i * 5 % 211) as f64);
    agree(&gpu, &[&distinct, &source], &[&target], scatter(1, Combine::Assign, OutOfRange::Fail))?;
    for dtype in [DType::I64, DType::U64] {
        let wild = Operand::new(dtype, &[3, 200, 2], |_, u| 1000.0 * u);
        agree(&gpu, &[&wild, &source], &[&target], scatter(1, Combine::Add, OutOfRange::Clip))?;
    }
    Ok(())
}

#[test]
fn a_bad_index_writes_nothing_and_is_reported_once() -> Result<()> {
    let gpu = gpu!();
    let (source, target) =
        (Operand::random(DType::F32, &[1]), Operand::random(DType::F32, &[8]).viewed(|all| all.sliced(0, 2, 4, 1)));
    for (bad, combine) in [(4i64, Combine::Assign), (-1, Combine::Add), (1 << 40, Combine::Add)] {
        let index = Operand::new(DType::I64, &[1], |_, _| bad as f64);
        // Both sides refuse, and afterwards have the same untouched target.
        agree(&gpu, &[&index, &source], &[&target], |backend, inputs, outputs| {
            let error = scatter(0, combine, OutOfRange::Fail)(backend, inputs, outputs)
                .and_then(|()| backend.synchronize())
                .unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Index);
            assert!(error.to_string().contains(&format!("index {bad} ")), "{error}");
            Ok(())
        })?;
    }
    Ok(())
}
