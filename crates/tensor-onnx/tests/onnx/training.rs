//! A model as a module: its parameters, their gradients, and what changing them does to later runs.

use std::sync::Arc;

use tensor_core::autograd::checkpoint;
use tensor_core::{DType, Result, Tensor, autocast, no_grad};
use tensor_nn::Module;
use tensor_nn::optim::{Adam, Optimizer};
use tensor_onnx::Model;

use crate::control::{alternating, function, load_with_functions};
use crate::writer::{Graph, assert_close, normal, run, tensor};

/// Its weights are packed, folded with a batch norm, and transposed: all that is kept from run to run.
fn network() -> Result<Model> {
    let nodes = "sums = Conv(x, filters) pads=[1,1,1,1]
        normal = BatchNormalization(sums, gain, shift, mean, variance)
        active = Relu(normal)
        pooled = GlobalAveragePool(active)
        flat = Flatten(pooled)
        hidden = MatMul(flat, matrix)
        turned = Transpose(head)
        product = MatMul(hidden, turned)
        y = Mul(product, half)";
    let weights: [(_, &[usize]); 6] = [
        ("filters", &[40, 3, 3, 3]),
        ("gain", &[40]),
        ("shift", &[40]),
        ("mean", &[40]),
        ("matrix", &[40, 8]),
        ("head", &[2, 8]),
    ];
    let graph = Graph::new(&["x"], nodes, &["y"]).random(&weights).numbers(&[("half", 0.5)]);
    graph.weight("variance", &normal(9, &[40]).exp()?).load()
}

/// The same in plain ops, on the model's present weights.
fn by_hand(model: &Model, x: &Tensor) -> Result<Tensor> {
    let (state, parameters) = (model.state_dict(), model.named_parameters());
    let get = |name: &str| parameters.iter().find(|(own, _)| own == name).unwrap().1.tensor()?.copy();
    let sums = x.conv2d(&get("filters")?, None, tensor_core::ConvOptions::new().with_padding(1))?;
    let normal =
        sums.batch_norm(&state["mean"], &state["variance"], Some(&get("gain")?), Some(&get("shift")?), 1e-5)?;
    normal.relu()?.mean([2, 3])?.matmul(&get("matrix")?)?.linear(&get("head")?, None)?.mul(0.5)
}

#[test]
fn float_weights_are_parameters_and_statistics_are_buffers() -> Result<()> {
    let model = network()?;
    let names: Vec<_> = model.named_parameters().into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["filters", "gain", "shift", "matrix", "head"]);
    assert_eq!(model.named_buffers().into_iter().map(|(name, _)| name).collect::<Vec<_>>(), ["mean", "variance"]);
    assert!(model.state_dict()["matrix"].equal(&normal(5, &[40, 8]))?);
    assert!(!run(&model, &normal(0, &[1, 3, 5, 5]))?.is_tracked());
    Ok(())
}

#[test]
fn every_parameter_gets_its_gradient_also_after_a_run_without() -> Result<()> {
    let (model, x) = (network()?, normal(0, &[2, 3, 6, 5]));
    assert_close(&run(&model, &x)?, &by_hand(&model, &x)?);
    model.unfreeze();
    no_grad(|| run(&model, &x))?;
    let (got, want) = (run(&model, &x)?.sin()?.sum(..)?.backward()?, by_hand(&model, &x)?.sin()?.sum(..)?.backward()?);
    for parameter in model.parameters() {
        assert_close(&got[&parameter], &want[&parameter]);
    }
    Ok(())
}

#[test]
fn a_run_sees_each_change_of_a_weight() -> Result<()> {
    let (model, x) = (network()?, normal(0, &[2, 3, 6, 5]));
    let (state, first) = (model.state_dict(), run(&model, &x)?);
    for parameter in model.parameters() {
        parameter.update(|value| value.mul_(0.5))?;
        assert_close(&run(&model, &x)?, &by_hand(&model, &x)?);
        parameter.set(&parameter.tensor()?.neg()?)?;
        assert_close(&run(&model, &x)?, &by_hand(&model, &x)?);
    }
    model.load_state_dict(&state)?;
    assert_close(&run(&model, &x)?, &first);
    Ok(())
}

#[test]
fn fine_tuning_lowers_the_loss_that_inference_then_sees() -> Result<()> {
    let (model, x, target) = (network()?, normal(0, &[4, 3, 6, 5]), normal(20, &[4, 2]));
    let loss = || run(&model, &x)?.sub(&target)?.square()?.mean(..);
    let before = loss()?.item::<f32>()?;
    model.unfreeze();
    let mut optimizer = Adam::new(model.parameters()).with_lr(0.02);
    for _ in 0..60 {
        optimizer.step(&loss()?.backward()?)?;
        assert_close(&no_grad(|| run(&model, &x))?, &no_grad(|| by_hand(&model, &x))?);
    }
    model.freeze();
    assert!(loss()?.item::<f32>()? < before / 10.0);
    Ok(())
}

#[test]
fn gradients_pass_through_loops_and_branches() -> Result<()> {
    let model = alternating().load()?;
    model.unfreeze();
    // y = ((x + x w) v + x w) v, where the branch calls v by the name w too.
    let x = tensor([1.0f32]).requires_grad()?;
    let gradients = model.run([("x", &x), ("turns", &tensor(4i64))])?.tensor("y")?.backward()?;
    let [(first, w), (second, v)] = &model.named_parameters()[..] else { panic!("there are two weights") };
    assert!(first == "w" && second != "w");
    assert_eq!([&gradients[&x], &gradients[w], &gradients[v]].map(|one| one.item::<f32>().unwrap()), [22.0, 6.0, 19.0]);
    Ok(())
}

#[test]
fn a_run_in_mixed_precision_leaves_later_ones_exact() -> Result<()> {
    let graph = Graph::new(&["x"], "joined = MatMul(a, b)\n y = MatMul(x, joined)", &["y"]);
    let (model, x) = (graph.random(&[("a", &[6, 4]), ("b", &[4, 6])]).load()?, normal(0, &[3, 6]));
    assert_eq!(autocast(DType::BF16, || run(&model, &x))?.dtype(), DType::BF16);
    assert_close(&run(&model, &x)?, &x.matmul(&normal(1, &[6, 4]).matmul(&normal(2, &[4, 6]))?)?);
    Ok(())
}

fn parameter_names(model: &Model) -> Vec<String> {
    model.named_parameters().into_iter().map(|(name, _)| name).collect()
}

#[test]
fn a_statistic_is_not_trained_when_it_is_reached_through_copies_or_bodies() -> Result<()> {
    let body = Graph::new(&[], "result = BatchNormalization(x, gain, shift, same, wide)", &["result"]);
    let graph = Graph::new(&["x"], "same = Identity(mean)\n wide = Cast(variance) to=1", &["y"]);
    let graph = graph.random(&[("gain", &[40]), ("shift", &[40]), ("mean", &[40])]).weight("yes", &tensor(true));
    let graph = graph.weight("variance", &tensor(vec![2f32; 40]).cast(DType::F16)?);
    let model = graph.node_with("y = If(yes)", &[("then_branch", &body), ("else_branch", &body)]).load()?;
    assert_eq!(parameter_names(&model), ["gain", "shift"]);
    assert_eq!(run(&model, &normal(0, &[2, 40]))?.dims(), [2, 40]);
    Ok(())
}

#[test]
fn what_a_function_calls_its_inputs_does_not_decide_what_is_trained() -> Result<()> {
    let graph = Graph::new(&["x"], "sum = Add(x, b)\n y = local.Floor(sum, low)", &["y"]);
    let graph = graph.weight("low", &tensor([0f32])).weight("b", &tensor([1f32]));
    let model = load_with_functions(&graph, &[function("Floor", &["c = Clip(a, b)"])])?;
    assert_eq!(parameter_names(&model), ["b"]);
    assert_eq!(run(&model, &tensor([-3f32, 3.0]))?.to_vec::<f32>()?, [0.0, 4.0]);
    Ok(())
}

#[test]
fn training_the_head_keeps_what_was_computed_from_the_other_weights() -> Result<()> {
    let nodes = "folded = Exp(w)\n other = Sin(w)\n both = Add(folded, other)\n hidden = MatMul(x, both)
        turned = Transpose(head)\n y = MatMul(hidden, turned)\n apart = Cos(w)";
    let model = Graph::new(&["x"], nodes, &["y", "apart"]).random(&[("w", &[3, 4]), ("head", &[2, 4])]).load()?;
    let (head, x, w) = (model.get_parameter("head")?, normal(0, &[5, 3]), normal(1, &[3, 4]));
    head.unfreeze();
    let mut optimizer = Adam::new(model.parameters());
    for step in 0..3 {
        let (outputs, times) = model.profile([("x", &x)])?;
        assert_eq!(times.iter().any(|entry| entry.operator() == "Exp"), step == 0);
        assert_close(outputs.tensor("y")?, &x.matmul(&w.exp()?.add(w.sin()?)?)?.linear(&head.tensor()?, None)?);
        assert_close(outputs.tensor("apart")?, &w.cos()?);
        optimizer.step(&outputs.tensor("y")?.sum(..)?.backward()?)?;
    }
    Ok(())
}

#[test]
fn a_computed_padding_value_gets_its_gradient() -> Result<()> {
    let graph = Graph::new(&["x"], "least = ReduceMin(x) keepdims=0\n y = Pad(x, pads, least)", &["y"]);
    let (model, x) = (graph.weight("pads", &tensor([3i64, -1])).load()?, tensor([5f32, 2.0, 7.0]).requires_grad()?);
    let y = run(&model, &x)?;
    assert_eq!(y.to_vec::<f32>()?, [2.0, 2.0, 2.0, 5.0, 2.0]);
    assert_eq!(y.sum(..)?.backward()?[&x].to_vec::<f32>()?, [1.0, 4.0, 0.0]);
    Ok(())
}

#[test]
fn a_batch_norm_in_training_is_differentiated_through_its_statistics() -> Result<()> {
    let graph = Graph::new(&["x"], "y = BatchNormalization(x, gain, shift, old, old) training_mode=1", &["y"]);
    let model = graph.random(&[("gain", &[3]), ("shift", &[3]), ("old", &[3])]).load()?;
    let x = normal(0, &[5, 3]).requires_grad()?;
    let deviation = x.var_with_correction(0, 0)?.add(1e-5)?.sqrt()?;
    let by_hand = x.sub(x.mean(0)?)?.div(deviation)?.mul(normal(1, &[3]))?.add(normal(2, &[3]))?;
    assert_close(&run(&model, &x)?.sin()?.sum(..)?.backward()?[&x], &by_hand.sin()?.sum(..)?.backward()?[&x]);
    Ok(())
}

fn seeded_dropout() -> Result<Model> {
    let graph = Graph::new(&["x"], "kept = Dropout(x, , training) seed=5\n y = Mul(kept, x)", &["y"]);
    graph.weight("training", &tensor(true)).load()
}

#[test]
fn a_checkpoint_replays_a_node_that_has_its_own_seed() -> Result<()> {
    let (model, x) = (seeded_dropout()?, tensor(vec![1f32; 100]).requires_grad()?);
    let y = checkpoint(move |inputs| run(&model, &inputs[0]), &[&x])?;
    assert_close(&y.sum(..)?.backward()?[&x], &y.mul(2)?);
    Ok(())
}

#[test]
fn a_node_that_has_its_own_seed_resumes() -> Result<()> {
    let (model, resumed, x) = (seeded_dropout()?, seeded_dropout()?, tensor(vec![1f32; 100]));
    let first = run(&model, &x)?;
    resumed.load_training_state(&model.training_state())?;
    let second = run(&model, &x)?;
    assert!(run(&resumed, &x)?.equal(&second)? && !second.equal(&first)?);
    Ok(())
}

#[test]
fn a_checkpoint_replays_a_recurrent_node() -> Result<()> {
    let model =
        Graph::new(&["x"], "y = LSTM(x, w, r)", &["y"]).random(&[("w", &[1, 8, 3]), ("r", &[1, 8, 2])]).load()?;
    let (model, x) = (Arc::new(model), normal(0, &[9, 2, 3]).requires_grad()?);
    model.unfreeze();
    let (want, shared) = (run(&model, &x)?.sum(..)?.backward()?, Arc::clone(&model));
    let got = checkpoint(move |inputs| run(&shared, &inputs[0]), &[&x])?.sum(..)?.backward()?;
    model.parameters().iter().for_each(|parameter| assert_close(&got[parameter], &want[parameter]));
    Ok(())
}
