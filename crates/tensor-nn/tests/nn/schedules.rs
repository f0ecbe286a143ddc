//! Learning rates, against values worked out by hand.

use tensor_core::{Result, Tensor};
use tensor_nn::optim::*;

use crate::fixture::*;

#[track_caller]
fn assert_rates(mut schedule: Schedule, expected: &[f64]) {
    let mut optimizer = Sgd::new([]);
    let next = |_| {
        schedule.advance(&mut optimizer);
        optimizer.lr()
    };
    let rates: Vec<f64> = expected.iter().map(next).collect();
    assert_close(&Tensor::from_vec(rates, expected.len(), &tensor_cpu::device()).unwrap(), expected, 1e-14);
}

#[test]
fn each_schedule_gives_its_rates() -> Result<()> {
    assert_rates(Schedule::step(8.0, 2, 0.5)?, &[8.0, 8.0, 4.0, 4.0, 2.0]);
    assert_rates(Schedule::multi_step(8.0, &[3, 1, 3], 0.5)?, &[8.0, 4.0, 4.0, 1.0]);
    assert_rates(Schedule::linear(1.0, 2, 2.0)?, &[1.0, 1.5, 2.0, 2.0]);
    assert_rates(Schedule::cosine(5.0, 3, 1.0)?, &[5.0, 4.0, 2.0, 1.0, 2.0]);
    assert_rates(Schedule::cosine_warm_restarts(4.0, 1, 3, 0.0)?, &[4.0, 4.0, 3.0, 1.0, 4.0]);
    let shape = OneCycle::new().with_rise(0.5).with_div_factors(2.0, 2.0).with_linear(true);
    assert_rates(Schedule::one_cycle(4.0, 6, shape)?, &[2.0, 3.0, 4.0, 3.0, 2.0, 1.0, 1.0]);
    assert_rates(Schedule::one_cycle(4.0, 2, shape)?, &[4.0, 1.0]);
    Ok(())
}

#[test]
fn schedules_combine() -> Result<()> {
    let counting = Schedule::from_fn(|step| step as f64 + 3.0);
    assert_rates(counting.clone().with_warmup(2), &[1.0, 2.0, 3.0, 4.0]);
    assert_rates(counting.clone().with_warmup(0), &[3.0, 4.0]);
    assert_rates(Schedule::constant(9.0)?.then(2, counting.clone()), &[9.0, 9.0, 3.0, 4.0]);
    assert_rates(counting.times(Schedule::exponential(1.0, 0.5)?), &[3.0, 2.0, 1.25]);
    Ok(())
}

#[test]
fn a_plateau_cuts_after_its_patience_and_survives_a_restart() -> Result<()> {
    let fresh = || Plateau::maximizing().with_patience(1).with_factor(0.5).with_cooldown(1).with_min_lr(3.0);
    let (mut state, mut optimizer, mut rates) = (fresh().state_dict(), Sgd::new([]).with_lr(8.0), Vec::new());
    for metric in [1.0, 2.0, 2.0, f64::NAN, 1.0, 1.0, 1.0] {
        let mut plateau = fresh();
        plateau.load_state_dict(&state)?;
        plateau.observe(metric, &mut optimizer)?;
        state = plateau.state_dict();
        rates.push(optimizer.lr());
    }
    assert_eq!(rates, [8.0, 8.0, 8.0, 4.0, 4.0, 4.0, 3.0]);
    Ok(())
}

#[test]
fn impossible_schedules_are_refused() {
    assert_refused(Schedule::cosine(1.0, 0, 0.0), "length");
    assert_refused(Schedule::step(1.0, 0, 0.5), "step size");
    assert_refused(Schedule::constant(-1.0), "learning rate");
    assert_refused(Schedule::cosine_warm_restarts(1.0, 1, 0, 0.0), "growth");
    assert_refused(Schedule::one_cycle(1.0, 9, OneCycle::new().with_rise(1.5)), "rising share");
    assert_refused(Plateau::minimizing().with_factor(1.0).observe(0.0, &mut Sgd::new([])), "factor");
}
