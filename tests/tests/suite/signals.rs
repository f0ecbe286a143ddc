//! Spectra, mel filters and antialiased resizing, on inputs that can be worked out by hand.

use tensor_core::{DType, InterpolateMode, MelOptions, Result, StftOptions, Tensor, autocast};

use crate::device;
use crate::expect::{assert_within, counting, elements};

#[test]
fn a_tone_lands_in_its_bin_with_its_phase_even_under_autocast() -> Result<()> {
    // Three turns of a sine in each frame of 16: minus half the frame's length, in the imaginary part of bin 3.
    let tone = counting([2, 1, 32], &device())?.mul(std::f64::consts::TAU * 3.0 / 16.0)?.sin()?;
    let spectra = autocast(DType::F16, || tone.stft(StftOptions::new(16).with_hop_length(16).with_center(false)))?;
    assert_eq!((spectra.dims(), spectra.dtype()), (&[2, 1, 9, 2][..], DType::C64));
    let want: Vec<f64> = (0..72).map(|index| if index % 36 / 4 == 3 && index % 2 == 1 { -8.0 } else { 0.0 }).collect();
    assert_within(&spectra.view_as_real()?, &want, 1e-4);
    Ok(())
}

#[test]
fn long_frames_give_their_signal_back() -> Result<()> {
    let signal = counting(20_000, &device())?.sin()?;
    let options =
        StftOptions::new(16_384).with_window(&Tensor::hann_window(16_384, true, DType::F32, signal.device())?);
    assert_within(&signal.stft(options.clone())?.istft(options, Some(20_000))?, &elements(&signal), 1e-4);
    Ok(())
}

#[test]
fn pictures_of_bytes_are_resized_with_rounding_and_never_wrap() -> Result<()> {
    let edge = Tensor::new([[[0u8, 0, 255, 255]]], &device())?;
    assert_eq!(edge.interpolate(2, InterpolateMode::LinearAntialias)?.to_vec::<u8>()?, [36, 219]);
    assert_eq!(edge.interpolate(1, InterpolateMode::Area)?.to_vec::<u8>()?, [128]);
    let cubic = edge.interpolate(8, InterpolateMode::CubicAntialias)?.to_vec::<u8>()?;
    assert!(cubic.is_sorted() && (cubic[2], cubic[5]) == (0, 255), "{cubic:?}");
    Ok(())
}

#[test]
fn mel_filters_are_triangles_between_their_neighbours_peaks() -> Result<()> {
    // Slaney's scale is linear below 1,000 Hz, so the corners are at 0, 200, 400 and 600 Hz, and the bins at every 100.
    let options = MelOptions::new(2, 12, 1200.0);
    let triangles = [0.0, 0.5, 1.0, 0.5, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.5, 1.0, 0.5, 0.0];
    let filters = |options| Tensor::mel_filters(options, DType::F32, &device());
    assert_within(&filters(options.clone().with_normalized(false))?, &triangles, 1e-6);
    assert_within(&filters(options.clone())?.mul(200.0)?, &triangles, 1e-6);
    assert!(filters(options.with_frequencies(500.0..=100.0)).is_err());

    // Above that, the peak is the geometric mean of the corners. On HTK's scale that holds after adding 700 Hz.
    let one_band = MelOptions::new(1, 8, 8000.0).with_normalized(false);
    assert_within(&filters(one_band.with_frequencies(1000.0..=4000.0))?, &[0.0, 0.0, 1.0, 0.5, 0.0], 1e-6);
    let one_band = MelOptions::new(1, 6, 4200.0).with_normalized(false).with_htk(true);
    assert_within(&filters(one_band)?, &[0.0, 1.0, 0.5, 0.0], 1e-6);
    Ok(())
}

#[test]
fn antialiasing_averages_what_plain_resizing_skips() -> Result<()> {
    // Every fourth element is 4, and plain linear resizing would read none of them.
    let stripes = counting([1, 1, 4000], &device())?.remainder(4.0)?.eq(0.0)?.cast(DType::F32)?.mul(4.0)?;
    for mode in [InterpolateMode::LinearAntialias, InterpolateMode::CubicAntialias] {
        assert_within(&stripes.interpolate(1000, mode)?.narrow(2, 2, 996)?, &[1.0; 996], 1e-5);
    }
    Ok(())
}

#[test]
fn antialiasing_keeps_a_nan_to_the_outputs_that_read_it() -> Result<()> {
    let mut x = Tensor::ones([1, 1, 12], DType::F32, &device())?;
    x.set([0, 0, 6], f32::NAN)?;
    let resized = elements(&x.interpolate(4, InterpolateMode::LinearAntialias)?);
    assert_eq!(resized.iter().map(|value| value.is_nan()).collect::<Vec<_>>(), [false, true, true, false]);
    Ok(())
}
