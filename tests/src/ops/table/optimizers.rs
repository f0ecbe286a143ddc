//! The optimizers, the schedules and gradient clipping.

use tensor_core::{Gradients, Result, Tensor};
use tensor_nn::Param;
use tensor_nn::optim::{
    Adadelta, Adafactor, Adagrad, Adam, AdamW, Muon, NAdam, OneCycle, Optimizer, Plateau, RAdam, RmsProp, Schedule,
    Sgd, clip_grad_norm,
};

use super::Args;

macro_rules! adam {
    ($Adam:ident, $args:ident) => {
        trajectory($args, |param| {
            $Adam::new([param])
                .with_weight_decay($args.float("weight_decay"))
                .with_betas($args.float("beta1"), $args.float("beta2"))
                .with_eps($args.float("eps"))
                .with_amsgrad($args.get("amsgrad"))
        })
    };
}

table! { args;
    "optim_sgd" => trajectory(args, |param| {
        Sgd::new([param])
            .with_weight_decay(args.float("weight_decay"))
            .with_momentum(args.float("momentum"))
            .with_dampening(args.float("dampening"))
            .with_nesterov(args.get("nesterov"))
    }),
    "optim_adagrad" => trajectory(args, |param| {
        Adagrad::new([param])
            .with_weight_decay(args.float("weight_decay"))
            .with_lr_decay(args.float("lr_decay"))
            .with_initial_accumulator_value(args.float("initial_accumulator_value"))
            .with_eps(args.float("eps"))
    }),
    "optim_rmsprop" => trajectory(args, |param| {
        RmsProp::new([param])
            .with_weight_decay(args.float("weight_decay"))
            .with_alpha(args.float("alpha"))
            .with_eps(args.float("eps"))
            .with_momentum(args.float("momentum"))
            .with_centered(args.get("centered"))
    }),
    "optim_radam" => trajectory(args, |param| {
        RAdam::new([param])
            .with_weight_decay(args.float("weight_decay"))
            .with_betas(args.float("beta1"), args.float("beta2"))
            .with_eps(args.float("eps"))
            .with_decoupled_weight_decay(args.get("decoupled_weight_decay"))
    }),
    "optim_nadam" => trajectory(args, |param| {
        NAdam::new([param])
            .with_weight_decay(args.float("weight_decay"))
            .with_betas(args.float("beta1"), args.float("beta2"))
            .with_eps(args.float("eps"))
            .with_decoupled_weight_decay(args.get("decoupled_weight_decay"))
            .with_momentum_decay(args.float("momentum_decay"))
    }),
    "optim_adadelta" => trajectory(args, |param| {
        Adadelta::new([param])
            .with_weight_decay(args.float("weight_decay"))
            .with_rho(args.float("rho"))
            .with_eps(args.float("eps"))
    }),
    "optim_adafactor" => trajectory(args, |param| {
        Adafactor::new([param])
            .with_weight_decay(args.float("weight_decay"))
            .with_beta2_decay(args.float("beta2_decay"))
            .with_eps(args.get("eps1"), args.float("eps2"))
            .with_clipping(args.float("d"))
    }),
    "optim_muon" => trajectory(args, |param| {
        Muon::new([param])
            .with_weight_decay(args.float("weight_decay"))
            .with_momentum(args.float("momentum"))
            .with_nesterov(args.get("nesterov"))
            .with_iterations(args.get("ns_steps"))
            .with_adamw_scale(args.choice("adjust_lr_fn", [("original", false), ("match_rms_adamw", true)]))
    }),
    "optim_adam" => adam!(Adam, args),
    "optim_adamw" => adam!(AdamW, args),
    "lr_step" => rates(args, Schedule::step(lr(args), args.get("step_size"), args.float("gamma"))?),
    "lr_multistep" => {
        rates(args, Schedule::multi_step(lr(args), &args.get::<Vec<_>>("milestones"), args.float("gamma"))?)
    },
    "lr_exponential" => rates(args, Schedule::exponential(lr(args), args.float("gamma"))?),
    "lr_linear" => {
        let [first, last] = ["start_factor", "end_factor"].map(|factor| lr(args) * args.float(factor));
        rates(args, Schedule::linear(first, args.get("total_iters"), last)?)
    },
    "lr_cosine" => rates(args, Schedule::cosine(lr(args), args.get("T_max"), args.float("eta_min"))?),
    "lr_cosine_warm_restarts" => {
        let (period, growth) = (args.get("T_0"), args.get("T_mult"));
        rates(args, Schedule::cosine_warm_restarts(lr(args), period, growth, args.float("eta_min"))?)
    },
    "lr_one_cycle" => {
        let shape = OneCycle::new()
            .with_rise(args.float("pct_start"))
            .with_div_factors(args.float("div_factor"), args.float("final_div_factor"))
            .with_linear(args.choice("anneal_strategy", [("linear", true), ("cos", false)]));
        rates(args, Schedule::one_cycle(args.float("max_lr"), args.get("total_steps"), shape)?)
    },
    "lr_plateau" => plateau(args),
    "clip_grad_norm" => clip(args),
}

fn lr(args: &Args) -> f64 {
    args.float("lr")
}

/// The parameter after each step.
fn trajectory<O: Optimizer>(args: &Args, build: impl FnOnce(Param) -> O) -> Result<Tensor> {
    let param = Param::new(args.tensor("param"))?;
    let (mut optimizer, mut values) = (build(param.share()), Vec::new());
    optimizer.set_lr(lr(args));
    for gradient in args.tensor("gradients").unbind(0)? {
        optimizer.step(&Gradients::from_iter([(param.id(), gradient)]))?;
        // A copy, so that the next step is in place, as in training.
        values.push(param.tensor()?.detach().copy()?);
    }
    Tensor::stack(&values, 0)
}

fn rates(args: &Args, mut schedule: Schedule) -> Result<Tensor> {
    let (mut optimizer, mut rates) = (Sgd::new([]), Vec::new());
    for _ in 0..args.int("steps") {
        schedule.advance(&mut optimizer);
        rates.push(optimizer.lr());
    }
    Tensor::from_slice(&rates, rates.len(), args.device)
}

fn plateau(args: &Args) -> Result<Tensor> {
    let plateau = args
        .choice("mode", [("min", Plateau::minimizing()), ("max", Plateau::maximizing())])
        .with_factor(args.float("factor"))
        .with_patience(args.get("patience"))
        .with_cooldown(args.get("cooldown"))
        .with_min_lr(args.float("min_lr"))
        .with_eps(args.float("eps"));
    let threshold = args.float("threshold");
    let (relative, absolute) =
        (plateau.clone().with_relative_threshold(threshold), plateau.with_absolute_threshold(threshold));
    let mut plateau = args.choice("threshold_mode", [("rel", relative), ("abs", absolute)]);

    let (mut optimizer, mut rates) = (Sgd::new([]).with_lr(lr(args)), Vec::new());
    for metric in args.tensor("metrics").to_vec()?.into_iter().take(args.get("steps")) {
        rates.push(optimizer.lr());
        plateau.observe(metric, &mut optimizer)?;
    }
    Tensor::from_slice(&rates, rates.len(), args.device)
}

fn clip(args: &Args) -> Result<Vec<Tensor>> {
    let mut gradients: Gradients =
        args.tensors("gradients").into_iter().map(|each| (each.id(), each.clone())).collect();
    let norm = clip_grad_norm(&mut gradients, args.float("max_norm"), args.float("norm_type"))?;
    Ok([&norm].into_iter().chain(gradients.iter().map(|(_, gradient)| gradient)).cloned().collect())
}
