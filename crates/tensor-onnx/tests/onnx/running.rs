//! Inputs, outputs and errors of a run.

use tensor_core::{DType, ErrorKind, Result, Tensor};
use tensor_nn::Module;
use tensor_onnx::{LoadOptions, Model, Overview, Value};

use crate::writer::{Graph, assert_close, assert_fails, message, normal, run, tensor};

const LINEAR: &str = "tests/onnx/data/linear.onnx";

fn another_device() -> tensor_core::Device {
    tensor_cpu::Builder::new().with_threads(1).build().unwrap()
}

#[test]
fn a_wrong_input_is_named_with_what_was_expected() -> Result<()> {
    let (model, x) = (Model::load(LINEAR, &tensor_cpu::device())?, tensor([[1.0f32, 2.0]]));
    let takes = "but the model takes f32[batch, 2]";
    assert_fails(run(&model, &tensor([[1i64, 2]])), &["the input `x` is i64[1, 2]", takes]);
    assert_fails(run(&model, &tensor([[1.0f32; 3]])), &["the input `x` is f32[1, 3]", takes]);
    assert_fails(run(&model, &tensor([1.0f32; 2])), &["the input `x` is f32[2]", takes]);
    assert_fails(model.run([("x", Value::Sequence(vec![x.clone()]))]), &["`x` is a sequence", takes]);
    assert_fails(model.run(Vec::<(&str, Tensor)>::new()), &["`x` is missing", takes]);
    assert_fails(model.run([("X", &x)]), &["no input `X`", "takes [x]"]);
    assert_fails(model.run([("x", &x), ("x", &x)]), &["`x` is given twice"]);
    assert_eq!(run(&model, &x.to_device(&another_device())?).unwrap_err().kind(), ErrorKind::Device);
    assert_fails(model.run([("x", &x)])?.tensor("z").cloned(), &["no output `z`", "has y"]);
    Ok(())
}

#[test]
fn an_error_in_a_run_names_the_node_and_leaves_the_model_usable() -> Result<()> {
    let graph = Graph::new(&["x"], "product = MatMul(x, w)\n y = Relu(product)", &["y"]).random(&[("w", &[3, 2])]);
    for optimizes in [true, false] {
        let model = graph.load_with(&LoadOptions::new().with_optimization(optimizes))?;
        assert_fails(run(&model, &normal(0, &[1, 4])), &["node `product`", "inner dimensions differ"]);
        assert_eq!(run(&model, &normal(0, &[1, 3]))?.dims(), [1, 2]);
    }
    Ok(())
}

#[test]
fn threads_share_a_model_from_its_first_run_on() -> Result<()> {
    let nodes = "turned = Transpose(w)\n product = MatMul(x, turned)\n y = Tanh(product)";
    let model = Graph::new(&["x"], nodes, &["y"]).random(&[("w", &[40, 30])]).load()?;
    std::thread::scope(|scope| {
        for rows in 1..9 {
            let (model, x) = (&model, normal(7, &[rows * 20, 30]));
            let want = x.linear(&normal(1, &[40, 30]), None).unwrap().tanh().unwrap();
            scope.spawn(move || (0..20).for_each(|_| assert_close(&run(model, &x).unwrap(), &want)));
        }
    });
    Ok(())
}

#[test]
fn a_model_that_is_moved_takes_its_constants_along() -> Result<()> {
    let nodes = "twice = Add(w, w)\n joined = Concat(x, twice) axis=0\n y = Max(joined, zero)";
    let model = Graph::new(&["x"], nodes, &["y"]).weight("w", &tensor([1.0f32])).numbers(&[("zero", 0.0)]).load()?;
    let (x, other) = (tensor([-3.0f32]), another_device());
    assert_eq!(run(&model, &x)?.to_vec::<f32>()?, [0.0, 2.0]);
    model.move_to(&other)?;
    let moved = run(&model, &x.to_device(&other)?)?;
    assert_eq!((moved.to_vec::<f32>()?, moved.device()), (vec![0.0, 2.0], &other));
    Ok(())
}

#[test]
fn shape_arithmetic_does_not_touch_the_device() -> Result<()> {
    let nodes = "shape = Shape(x)
        rows = Gather(shape, zero)
        half = Div(rows, two)
        list = Unsqueeze(half, axes)
        wanted = Concat(list, rest) axis=0
        y = Reshape(x, wanted)";
    let graph = Graph::new(&["x"], nodes, &["y"]).weight("zero", &tensor(0i64)).weight("two", &tensor(2i64));
    let (graph, device) = (graph.weight("axes", &tensor([0i64])).weight("rest", &tensor([-1i64])), another_device());
    let (model, x) = (Model::from_bytes(&graph.file().0, &device)?, Tensor::ones([6, 5], DType::F32, &device)?);
    let before = device.counters();
    assert_eq!(run(&model, &x)?.dims(), [3, 10]);
    assert_eq!(device.counters(), before);
    Ok(())
}

#[test]
fn a_value_is_dropped_after_its_last_use() -> Result<()> {
    let nodes: String = (0..100).map(|layer| format!("v{} = Softmax(v{layer})\n", layer + 1)).collect();
    let device = another_device();
    let model = Model::from_bytes(&Graph::new(&["v0"], &nodes, &["v100"]).file().0, &device)?;
    model.run([("v0", Tensor::ones([100, 1000], DType::F32, &device)?)])?;
    assert!(device.counters().peak_bytes <= 3 * 400_000, "{:?}", device.counters());
    Ok(())
}

#[test]
fn an_optional_input_may_be_left_out_and_a_sequence_comes_back() -> Result<()> {
    let optional = message().bytes(9, message().bytes(1, message().bytes(1, message().int(1, 1))));
    let graph = Graph::new(&["x"], "has = OptionalHasElement(maybe)\n parts = SplitToSequence(x)", &["has", "parts"]);
    let model = Graph(graph.0.bytes(11, message().bytes(1, "maybe").bytes(2, optional))).load()?;
    assert_eq!(model.inputs()[1].to_string(), "maybe: optional f32[..]");
    let x = tensor([1.0f32, 2.0, 3.0]);
    assert!(model.run([("x", &x), ("maybe", &x)])?.tensor("has")?.item::<bool>()?);
    let outputs = model.run([("x", &x)])?;
    assert!(!outputs.tensor("has")?.item::<bool>()?);
    assert!(matches!(outputs.get("parts"), Some(Value::Sequence(parts)) if parts.len() == 3));
    assert_fails(outputs.tensor("parts").cloned(), &["`parts` is no tensor"]);
    Ok(())
}

#[test]
fn random_operators_follow_the_seed_and_are_never_folded() -> Result<()> {
    let nodes =
        "a = RandomNormal() shape=[4000]\n b = RandomNormal() shape=[4000]\n sum = Add(a, b)\n y = MatMul(sum, x)";
    let graph = Graph::new(&["x"], nodes, &["y", "sum"]);
    let draw = |model: &Model| model.run([("x", normal(0, &[4000]))])?.tensor("sum").cloned();
    let (model, twin) = (graph.load()?, graph.load()?);
    // A run that fails draws nothing.
    assert!(run(&twin, &normal(0, &[3])).is_err());
    let first = draw(&model)?;
    assert!(first.equal(&draw(&twin)?)? && !first.equal(&draw(&model)?)?);
    assert!(!first.equal(&draw(&graph.load_with(&LoadOptions::new().with_seed(1))?)?)?);
    // Were the two nodes taken for one, the variance would be 4.
    assert!((first.var(..)?.item::<f32>()? - 2.0).abs() < 0.2);
    Ok(())
}

#[test]
fn dropout_in_training_drops_its_share_and_scales_the_rest() -> Result<()> {
    let graph = Graph::new(&["x"], "y, kept = Dropout(x, ratio, training)", &["y", "kept"]).numbers(&[("ratio", 0.75)]);
    let outputs = graph.weight("training", &tensor(true)).load()?.run([("x", tensor(vec![1.0f32; 4000]))])?;
    let kept = outputs.tensor("kept")?.cast(DType::F32)?;
    assert!(outputs.tensor("y")?.equal(&kept.mul(4)?)?);
    assert!((kept.mean(..)?.item::<f32>()? - 0.25).abs() < 0.03);
    Ok(())
}

#[test]
fn bernoulli_and_multinomial_draw_by_their_chances() -> Result<()> {
    let nodes = "y = Bernoulli(x) seed=3.0\n classes = Multinomial(logits) sample_size=4000 dtype=7";
    let graph = Graph::new(&["x"], nodes, &["y", "classes"]).weight("logits", &tensor([[0.0, 3f32.ln()]]));
    let outputs = graph.load()?.run([("x", tensor(vec![0.1f32; 4000]))])?;
    for (name, share) in [("y", 0.1), ("classes", 0.75)] {
        assert!((outputs.tensor(name)?.cast(DType::F32)?.mean(..)?.item::<f32>()? - share).abs() < 0.03);
    }
    Ok(())
}

#[test]
fn an_overview_describes_even_a_model_that_cannot_be_loaded() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let graph = Graph::new(&["x"], "a = Add(x, w)\n y = local.Odd(a)", &["y"]).random(&[("w", &[5, 7])]);
    std::fs::write(folder.path().join("odd.onnx"), graph.file())?;
    let text = Overview::read(folder.path().join("odd.onnx"))?.to_string();
    for line in
        ["opset ai.onnx 17", "weights f32: 35 elements in 1 tensors", "operator Add: 1", "operator local.Odd: 1"]
    {
        assert!(text.lines().any(|own| own == line), "{text}");
    }
    assert!(text.ends_with("cannot be loaded: the model needs what is not supported: local.Odd"), "{text}");
    assert_eq!(
        format!("{:#}", Overview::read(folder.path().join("odd.onnx"))?),
        "a = Add(x, w: f32[5, 7])\ny = local.Odd(a)"
    );
    Ok(())
}

#[test]
fn inner_values_can_be_the_outputs_and_the_rest_is_left_out() -> Result<()> {
    let body = Graph::new(&[], "loss = Neg(product)", &["loss"]);
    let nodes = "product = MatMul(x, w)\n active = Relu(product)\n logits = MatMul(features, head)
        loss = local.Odd(logits, labels)";
    let graph = Graph::new(&["x", "labels"], nodes, &["loss"]).random(&[("w", &[3, 4]), ("head", &[4, 2])]);
    let graph = graph.weight("yes", &tensor(true));
    let graph = graph.node_with("features = If(yes)", &[("then_branch", &body), ("else_branch", &body)]);
    let load = |names: &[&str]| graph.load_with(&LoadOptions::new().with_outputs(names));

    let (model, x) = (load(&["features", "active"])?, normal(0, &[5, 3]));
    let (outputs, product) = (model.run([("x", &x)])?, x.matmul(&normal(1, &[3, 4]))?);
    assert_eq!(outputs.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["features", "active"]);
    assert_close(outputs.tensor("features")?, &product.neg()?);
    assert_close(outputs.tensor("active")?, &product.relu()?);
    assert_eq!((model.inputs().len(), model.parameters().len()), (1, 1));

    assert_fails(load(&["loss"]), &["local.Odd"]);
    assert_fails(load(&["feature"]), &["no value `feature`"]);
    assert_fails(load(&[]), &["no output"]);
    Ok(())
}
