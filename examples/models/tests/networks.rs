//! What can be checked without pretrained weights. `cargo xtask conformance models` compares the rest with PyTorch.

use models::{Gpt, GptConfig};
use tensor_core::{Result, Tensor, no_grad};
use tensor_nn::{Init, Layer, Module};

fn tiny_gpt() -> Result<Gpt> {
    Gpt::new(GptConfig::new(11, 8, 16, 2, 2), &mut Init::random(1, &tensor_cpu::device()))
}

#[test]
fn parameter_counts_are_pytorchs() -> Result<()> {
    let init = &mut Init::empty(&tensor_cpu::device());
    assert_eq!(models::mlp(init)?.parameter_count(), 535_818);
    assert_eq!(models::cnn(init)?.parameter_count(), 421_834);
    assert_eq!(Gpt::new(GptConfig::gpt2(), init)?.parameter_count(), 124_439_808);
    Ok(())
}

#[test]
fn a_cache_fed_in_pieces_gives_the_logits_of_the_whole_text() -> Result<()> {
    let (model, ids) = (tiny_gpt()?, Tensor::new([[3, 1, 4, 1, 5, 9, 2, 6]], &tensor_cpu::device())?);
    let (whole, mut caches) = (model.forward(&ids)?, model.caches(8));
    for (start, length) in [(0, 3), (3, 1), (4, 4)] {
        let logits = no_grad(|| model.next_logits(&ids.narrow(1, start, length)?, &mut caches))?;
        let error: f32 = logits.sub(whole.select(1, start + length - 1)?)?.abs()?.amax(..)?.item()?;
        assert!(error < 1e-5, "{error} after position {start}");
    }
    Ok(())
}
