//! Making tensors from values, from host data and at random.

use tensor_core::{DType, Device, Result, Rng, Tensor};

use crate::device;
use crate::expect::{counting, elements};

#[test]
fn constants_have_the_shape_and_dtype_asked_for() -> Result<()> {
    let device = device();
    for &dtype in DType::ALL.iter().filter(|&&dtype| device.supports(dtype)) {
        let (ones, seven) = (Tensor::ones([2, 3], dtype, &device)?.t()?, if dtype == DType::Bool { 1.0 } else { 7.0 });
        let made = [Tensor::zeros([3, 2], dtype, &device)?, ones.zeros_like()?, ones.ones_like()?, ones.full_like(7)?];
        for (tensor, value) in made.iter().zip([0.0, 0.0, 1.0, seven]) {
            assert_eq!((tensor.dims(), tensor.dtype(), elements(tensor)), (&[3, 2][..], dtype, vec![value; 6]));
        }
    }
    assert_eq!(Tensor::full((), u64::MAX, DType::U64, &device)?.item::<u64>()?, u64::MAX);
    assert_eq!(Tensor::full([1], i64::MIN + 1, DType::I64, &device)?.item::<i64>()?, i64::MIN + 1);
    Ok(())
}

#[test]
fn host_data_keeps_its_nesting_and_its_type() -> Result<()> {
    let device = device();
    let nested = Tensor::new([[[1i16, 2, 3]], [[4, 5, 6]]], &device)?;
    assert_eq!((nested.dims(), nested.dtype()), (&[2, 1, 3][..], DType::I16));
    assert!(nested.equal(&Tensor::from_slice(&[1i16, 2, 3, 4, 5, 6], [2, 1, 3], &device)?)?);
    assert_eq!(Tensor::new(true, &device)?.dims(), [0; 0]);
    assert_eq!(Tensor::new([[0f32; 0]; 3], &device)?.dims(), [3, 0]);
    assert!(Tensor::new(vec![vec![1, 2], vec![3]], &device).is_err());
    Ok(())
}

#[test]
fn the_cpu_adopts_a_vec_without_copying() -> Result<()> {
    let data = vec![1f32; 1000];
    let address = data.as_ptr();
    let mut tensor = Tensor::from_vec(data, [10, 100], &tensor_cpu::device())?;
    tensor.mul_(3)?;
    assert_eq!((tensor.as_slice::<f32>()?.as_ptr(), elements(&tensor)), (address, vec![3.0; 1000]));
    Ok(())
}

/// The mean and the standard deviation.
fn moments(tensor: &Tensor) -> (f64, f64) {
    let values = elements(tensor);
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    (mean, (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / values.len() as f64).sqrt())
}

#[test]
fn distributions_have_their_moments_and_their_ranges() -> Result<()> {
    const COUNT: usize = 40_000;
    let (device, mut rng) = (device(), Rng::new(1));
    let (model, flat) = (Tensor::full(COUNT, 0.25, DType::F32, &device)?, 12f64.sqrt().recip());
    let cases = [
        (rng.uniform_like(&model)?, 0.5, flat, 0.0..1.0),
        (rng.uniform_in(-2.0..6.0, COUNT, DType::F32, &device)?, 2.0, 8.0 * flat, -2.0..6.0),
        (rng.uniform(COUNT, DType::BF16, &device)?, 0.5, flat, 0.0..1.0),
        (rng.normal_like(&model)?, 0.0, 1.0, -6.0..6.0),
        (rng.normal_with(3.0, 0.5, COUNT, DType::F16, &device)?, 3.0, 0.5, 0.0..6.0),
        (rng.integers(-3..3, COUNT, DType::I8, &device)?, -0.5, 35f64.sqrt() * flat, -3.0..3.0),
        (rng.bernoulli(&model)?, 0.25, 0.1875f64.sqrt(), 0.0..1.5),
        (model.dropout(0.75, &mut rng)?, 0.25, 0.1875f64.sqrt(), 0.0..1.5),
    ];
    for (case, (sample, mean, deviation, range)) in cases.into_iter().enumerate() {
        // Five standard errors.
        let (measured, slack) = (moments(&sample), 5.0 * deviation / (COUNT as f64).sqrt());
        assert!((measured.0 - mean).abs() < slack && (measured.1 - deviation).abs() < slack, "{case}: {measured:?}");
        assert!(elements(&sample).iter().all(|value| range.contains(value)), "{case}");
    }
    Ok(())
}

#[test]
fn choices_follow_their_weights_and_repeat_only_with_replacement() -> Result<()> {
    let (device, mut rng) = (device(), Rng::new(2));
    let sorted = |tensor: &Tensor| tensor.reshape(-1)?.sort(0, false).map(|(sorted, _)| elements(&sorted));
    let order = rng.permutation(50, &device)?;
    assert!(!elements(&order).is_sorted());
    assert_eq!(sorted(&order)?, elements(&counting([50], &device)?));

    let weights = Tensor::new([1f32, 0.0, 3.0], &device)?;
    assert_eq!(sorted(&rng.multinomial(&weights, 2, false)?)?, [0.0, 2.0]);
    for chosen in [rng.multinomial(&weights, 10_000, true)?, rng.multinomial(&weights.expand([10_000, 3])?, 1, false)?]
    {
        assert!((moments(&chosen).0 - 1.5).abs() < 0.05 && !elements(&chosen).contains(&1.0));
    }
    assert!(rng.multinomial(&weights, 3, false).is_err());

    let table = counting([20, 2], &device)?;
    assert_eq!(sorted(&rng.sample_rows(&table, 20, false)?)?, elements(&table));
    let rows = elements(&rng.sample_rows(&table, 50, true)?);
    assert!(rows.len() == 100 && rows.chunks(2).all(|row| row[0] % 2.0 == 0.0 && row[1] == row[0] + 1.0));
    Ok(())
}

#[test]
fn one_seed_gives_one_stream_on_any_device_and_thread_count() -> Result<()> {
    let draw = |seed, device: &Device| -> Result<_> {
        let mut rng = Rng::new(seed);
        let first = elements(&rng.uniform(100_001, DType::F32, device)?);
        Ok((
            first,
            elements(&rng.uniform(100_001, DType::F32, device)?),
            elements(&rng.integers(0..99, 7, DType::I32, device)?),
        ))
    };
    let expected = draw(5, &device())?;
    for threads in [1, 3] {
        assert!(draw(5, &tensor_cpu::Builder::new().with_threads(threads).build()?)? == expected);
    }
    assert!(expected.0 != expected.1 && expected.0 != draw(6, &device())?.0);
    Ok(())
}
