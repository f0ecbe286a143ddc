//! The layers for pictures and bags that have settings of their own.

use tensor_core::{BagMode, InterpolateMode, PadMode, Result, Tensor};
use tensor_nn::*;

use crate::fixture::*;

#[test]
fn a_convolution_pads_in_its_mode_on_both_sides_of_an_even_window() -> Result<()> {
    let conv = Conv1d::new(1, 1, 2, &mut init64())?.without_bias().with_same_padding();
    conv.weight().set(&Tensor::new([[[1.0, 10.0]]], &tensor_cpu::device())?)?;
    let x = Tensor::new([[[1.0, 2.0, 3.0]]], &tensor_cpu::device())?;
    assert_close(&conv.with_padding_mode(PadMode::Circular).forward(&x)?, &[21.0, 32.0, 13.0], 1e-12);
    Ok(())
}

#[test]
fn instance_norm_keeps_pytorchs_names_and_uses_its_statistics_in_evaluation() -> Result<()> {
    assert!(InstanceNorm::new(1).state_dict().is_empty());
    let norm =
        InstanceNorm::new(1).with_affine(&mut init64())?.with_running_statistics(1.0, &mut init64())?.with_eps(1e-12);
    let names = ["weight", "bias", "running_mean", "running_var", "num_batches_tracked"];
    assert_eq!(norm.state_dict().names().collect::<Vec<_>>(), names);
    let x = Tensor::new([[[0.0, 2.0]], [[4.0, 6.0]]], &tensor_cpu::device())?;
    assert_close(&norm.forward(&x)?, &[-1.0, 1.0, -1.0, 1.0], 1e-9);
    norm.eval();
    assert_close(&norm.forward(&x)?.mul(2f64.sqrt())?, &[-3.0, -1.0, 1.0, 3.0], 1e-9);
    assert_refused(norm.forward(&x.transpose(0, 1)?), "expected [n, 1, ..]");
    Ok(())
}

#[test]
fn pixels_shuffle_back_and_scale_by_fractions() -> Result<()> {
    let x = wave(&[1, 8, 3, 2], 0.0);
    assert!(PixelUnshuffle::new(2).forward(&PixelShuffle::new(2).forward(&x)?)?.equal(&x)?);
    assert_eq!(Upsample::by_factors(&[1.5, 2.6], InterpolateMode::Nearest).forward(&x)?.dims(), [1, 8, 4, 5]);
    Ok(())
}

#[test]
fn a_bag_leaves_its_padding_out() -> Result<()> {
    let bags = EmbeddingBag::new(Embedding::new(3, 1, &mut init64())?.with_padding_index(1)?, BagMode::Mean);
    bags.weight().set(&Tensor::new([[2.0], [50.0], [8.0]], &tensor_cpu::device())?)?;
    assert_close(&bags.forward(&Tensor::new([[0, 1, 2], [1, 1, 1]], &tensor_cpu::device())?)?, &[5.0, 0.0], 0.0);
    assert_eq!(bags.state_dict().names().collect::<Vec<_>>(), ["weight"]);

    let bags = EmbeddingBag::new(Embedding::new(2, 1, &mut init64())?, BagMode::Max);
    bags.weight().set(&Tensor::new([[2.0], [2.0]], &tensor_cpu::device())?)?;
    let gradients = bags.forward(&Tensor::new([[1, 0]], &tensor_cpu::device())?)?.backward()?;
    assert_close(&gradients[bags.weight()], &[0.0, 1.0], 0.0);
    Ok(())
}
