//! An optimised graph gives the answers and the gradients of the plain one, and runs the nodes that it should.

use tensor_core::{DType, Result, Tensor};
use tensor_nn::Module;
use tensor_onnx::{LoadOptions, Model};

use crate::writer::{Graph, assert_close, header, message, node, normal, run, tensor};

/// The operators of a run that finds what is kept in place, in alphabetical order.
fn operators(model: &Model, x: &Tensor) -> Result<String> {
    let (_, times) = model.profile([("x", x)])?;
    let mut names: Vec<_> = times.iter().map(|entry| entry.operator()).collect();
    names.sort_unstable();
    Ok(names.join(" "))
}

#[track_caller]
fn check(graph: &Graph, dims: &[usize], expected: &str) -> Result<()> {
    let models = [graph.load()?, graph.load_with(&LoadOptions::new().with_optimization(false))?];
    let x = normal(0, dims);
    assert_close(&run(&models[0], &x)?, &run(&models[1], &x)?);
    assert_eq!(operators(&models[0], &x)?, expected);
    assert!(!operators(&models[1], &x)?.contains("Fused"));
    if expected.contains("Integer") {
        return Ok(());
    }
    let x = x.requires_grad()?;
    let gradients = |model: &Model| {
        model.unfreeze();
        let y = run(model, &x)?;
        let all = y.mul(normal(99, y.dims()))?.sum(..)?.backward()?;
        let of_parameters = model.parameters().into_iter().map(|parameter| all.get(&parameter).cloned());
        Result::<Vec<_>>::Ok(of_parameters.chain([Some(all[&x].clone())]).collect())
    };
    for (got, want) in gradients(&models[0])?.into_iter().zip(gradients(&models[1])?) {
        assert_eq!(got.is_some(), want.is_some());
        got.iter().zip(&want).for_each(|(got, want)| assert_close(got, want));
    }
    Ok(())
}

fn graph(nodes: &str) -> Graph {
    let numbers = [("zero", 0.0), ("half", 0.5), ("one", 1.0), ("two", 2.0), ("three", 3.0), ("tiny", 1e-3)];
    let more = [("root", 2f32.sqrt()), ("cubic", 0.044715), ("slope", 0.797_884_6), ("least", f32::MIN)];
    Graph::new(&["x"], nodes, &["y"]).numbers(&numbers).numbers(&more)
}

#[test]
fn gelu_is_found_in_each_order_of_its_factors() -> Result<()> {
    let exact = "scaled = Div(x, root)\n curve = Erf(scaled)\n sum = Add(curve, one)\n";
    let inner = "lean = Mul(cube, cubic)\n bent = Add(x, lean)\n scaled = Mul(slope, bent)\n curve = Tanh(scaled)\n sum = Add(one, curve)\n";
    let approximate =
        ["cube = Pow(x, three)\n", "square = Mul(x, x)\n cube = Mul(x, square)\n"].map(|cube| cube.to_owned() + inner);
    for (head, operator) in
        [(exact, "FusedGelu"), (&approximate[0], "FusedGeluTanh"), (&approximate[1], "FusedGeluTanh")]
    {
        for tail in [
            "p = Mul(x, sum)\n y = Mul(p, half)",
            "p = Mul(half, sum)\n y = Mul(x, p)",
            "p = Mul(x, half)\n y = Mul(p, sum)",
        ] {
            check(&graph(&format!("{head}{tail}")), &[3, 7], operator)?;
        }
    }
    check(&graph(&format!("{exact}p = Mul(x, sum)\n y = Mul(p, two)")), &[3, 7], "Add Div Erf Mul")?;
    check(
        &graph(&format!("{}p = Mul(x, sum)\n y = Mul(p, half)", exact.replace("root", "two"))),
        &[3, 7],
        "Add Div Erf Mul",
    )?;
    check(&graph("gate = Sigmoid(x)\n y = Mul(gate, x)"), &[3, 7], "FusedSwish")
}

#[test]
fn norms_are_fused_over_the_last_axes_only() -> Result<()> {
    let layer_norm = |axes: &str, gain: &[usize]| {
        let nodes = format!(
            "mean = ReduceMean(x) axes={axes}\n d = Sub(x, mean)\n squares = Pow(d, two)\n variance = ReduceMean(squares) axes={axes}
            sum = Add(variance, tiny)\n spread = Sqrt(sum)\n again = Sub(x, mean)\n unit = Div(again, spread)
            scaled = Mul(gain, unit)\n y = Add(scaled, shift)"
        );
        graph(&nodes).random(&[("gain", gain), ("shift", &[6])])
    };
    check(&layer_norm("[-1]", &[6]), &[2, 5, 6], "FusedLayerNorm")?;
    check(&layer_norm("[1,2]", &[3, 1, 5, 1]), &[2, 5, 6], "FusedLayerNorm")?;
    check(&layer_norm("[1]", &[6]), &[2, 5, 6], "Add Div FusedLayerNorm Mul Pow ReduceMean Sqrt Sub")?;
    for division in [
        "r = Reciprocal(spread)\n unit = Mul(x, r)",
        "r = Div(one, spread)\n unit = Mul(r, x)",
        "unit = Div(x, spread)",
    ] {
        let head =
            "squares = Mul(x, x)\n mean = ReduceMean(squares) axes=[-1]\n sum = Add(tiny, mean)\n spread = Sqrt(sum)";
        check(
            &graph(&format!("{head}\n {division}\n y = Mul(unit, gain)")).random(&[("gain", &[6])]),
            &[5, 6],
            "FusedRmsNorm",
        )?;
    }
    Ok(())
}

#[test]
fn attention_is_fused_with_each_kind_of_scale_and_mask() -> Result<()> {
    let hidden = normal(8, &[5, 6]).gt(0.5)?;
    let attention = |middle: &str, bias: &[usize]| {
        let nodes = format!("{middle}\n y = MatMul(weights, values)");
        let weights = [("keys", &[2, 3, 4, 6][..]), ("values", &[2, 3, 6, 7]), ("bias", bias)];
        graph(&nodes).random(&weights).weight("hidden", &hidden)
    };
    let product = "raw = MatMul(x, keys)\n";
    for middle in [
        format!("{product}weights = Softmax(raw)"),
        format!("{product}scaled = Div(raw, three)\n scores = Add(bias, scaled)\n weights = Softmax(scores) axis=3"),
        format!("{product}scaled = Mul(half, raw)\n scores = Where(hidden, least, scaled)\n weights = Softmax(scores)"),
        format!(
            "{product}shown = Not(hidden)\n part = Where(shown, raw, least)\n scores = Add(part, bias)\n weights = Softmax(scores)"
        ),
        "q = Mul(x, half)\n k = Mul(keys, root)\n raw = MatMul(q, k)\n scores = Add(raw, bias)\n p = Softmax(scores)
        bad = IsNaN(p)\n weights = Where(bad, zero, p)"
            .into(),
    ] {
        check(&attention(&middle, &[2, 1, 1, 6]), &[2, 3, 5, 4], "FusedAttention")?;
    }
    // Another axis, a fill that leaves a key some weight, and a bias that adds a dimension.
    check(
        &attention(&format!("{product}weights = Softmax(raw) axis=2"), &[1]),
        &[2, 3, 5, 4],
        "FusedAttention MatMul Softmax",
    )?;
    let filled = format!("{product}scores = Where(hidden, one, raw)\n weights = Softmax(scores)");
    check(&attention(&filled, &[1]), &[2, 3, 5, 4], "FusedAttention MatMul Softmax Where")?;
    let widened = format!("{product}scores = Add(raw, bias)\n weights = Softmax(scores)");
    check(&attention(&widened, &[2, 1, 1, 1, 6]), &[2, 3, 5, 4], "Add FusedAttention MatMul Softmax")
}

#[test]
fn a_product_takes_in_its_bias_residual_and_activation() -> Result<()> {
    let activations = [
        "Relu(sum)",
        "Clip(sum, zero, one)",
        "LeakyRelu(sum) alpha=0.2",
        "Tanh(sum)",
        "HardSwish(sum)",
        "Sigmoid(sum)",
    ];
    for activation in activations {
        let nodes = format!("p = MatMul(x, w)\n biased = Add(b, p)\n sum = Add(biased, x)\n y = {activation}");
        check(&graph(&nodes).random(&[("w", &[20, 20]), ("b", &[1, 20])]), &[2, 9, 20], "FusedLinear")?;
    }
    let gated = graph("p = Gemm(x, w, b) transB=1\n gate = Sigmoid(p)\n y = Mul(p, gate)");
    check(&gated.clone().random(&[("w", &[5, 20]), ("b", &[5])]), &[5, 20], "FusedLinear")?;
    // An addend for each row is no bias, although it has as many elements as one.
    check(&gated.random(&[("w", &[5, 20]), ("b", &[5, 1])]), &[5, 20], "FusedLinear")?;
    let sum = graph("p = MatMul(x, w)\n y = Add(p, b)");
    check(&sum.clone().random(&[("w", &[20, 5]), ("b", &[4, 1, 5])]), &[9, 20], "Add FusedLinear MatMul")?;
    check(&sum.random(&[("w", &[3, 20, 5]), ("b", &[5])]), &[9, 20], "Add FusedLinear MatMul")?;
    // The sum is needed without the activation too, and the weight without the product.
    let shared = "p = MatMul(x, w)\n sum = Add(p, w)\n active = Relu(sum)\n y = Mul(active, sum)";
    check(&graph(shared).random(&[("w", &[20, 20])]), &[20, 20], "FusedLinear Mul Relu")
}

#[test]
fn a_convolution_takes_in_its_batch_norm_too() -> Result<()> {
    let tail = "normal = BatchNormalization(sums, gain, shift, mean, variance)\n sum = Add(x, normal)\n y = Relu(sum)";
    let heads: [(_, &[usize], &[usize]); 4] = [
        ("sums = Conv(x, w, b) pads=[1,1,1,1]", &[16, 16, 3, 3], &[2, 16, 12, 9]),
        ("sums = Conv(x, w) auto_pad=SAME_UPPER group=16", &[16, 1, 2, 4], &[1, 16, 7, 16]),
        ("sums = Conv(x, w, b) pads=[4,0] dilations=[2] group=2", &[16, 8, 3], &[2, 16, 30]),
        ("sums = Conv(x, w)", &[16, 16, 1, 1, 1], &[1, 16, 2, 3, 4]),
    ];
    for (head, weight, input) in heads {
        let graph = graph(&format!("{head}\n {tail}")).weight("w", &normal(8, weight).mul(0.1)?);
        let graph = graph.random(&[("b", &[16]), ("gain", &[16]), ("shift", &[16]), ("mean", &[16])]);
        check(&graph.weight("variance", &normal(9, &[16]).exp()?), input, "FusedConv")?;
    }
    // A vector that is added to a picture runs along its rows, and not along its channels.
    for addend in [&[6][..], &[6, 1, 1]] {
        let graph = graph("sums = Conv(x, w)\n y = Add(sums, b)").random(&[("w", &[6, 3, 1, 1]), ("b", addend)]);
        check(&graph, &[1, 3, 6, 6], "FusedConv")?;
    }
    Ok(())
}

#[test]
fn a_dynamically_quantized_product_is_one_node_after_the_quantization() -> Result<()> {
    let nodes = "bytes, step, offset = DynamicQuantizeLinear(x)\n sums = MatMulInteger(bytes, w, offset, w_zero)
        floats = Cast(sums) to=1\n scale = Mul(step, w_scale)\n p = Mul(floats, scale)\n sum = Add(b, p)\n y = Relu(sum)";
    let weight = normal(8, &[70, 9]).mul(30)?.cast(DType::I8)?;
    for (scale, zero) in [(tensor(0.01f32), tensor(3i8)), (normal(9, &[9]).mul(0.01)?, weight.get(0)?)] {
        let graph =
            graph(nodes).weight("w", &weight).weight("w_scale", &scale).weight("w_zero", &zero).random(&[("b", &[9])]);
        check(&graph, &[2, 5, 70], "DynamicQuantizeLinear FusedIntegerLinear Mul")?;
    }
    Ok(())
}

#[test]
fn constants_copies_repeats_and_unread_nodes_do_not_run() -> Result<()> {
    let nodes = "six = Mul(two, three)\n table = Exp(w)\n copy = Identity(x)\n unread = Cos(x)\n kept = Dropout(copy)
        a = Elu(kept)\n b = Elu(x)\n c = Elu(x) alpha=2.0\n y = Sum(a, b, c, six, table)";
    let graph = graph(nodes).random(&[("w", &[4])]);
    check(&graph, &[3, 4], "Elu Sum")?;
    let (_, times) = graph.load()?.profile([("x", normal(0, &[4]))])?;
    assert_eq!(times.iter().find(|entry| entry.operator() == "Elu").map(|entry| entry.calls()), Some(2));
    Ok(())
}

#[test]
fn a_query_whose_scores_are_all_filled_gets_no_gradient() -> Result<()> {
    let nodes =
        "raw = MatMul(x, keys)\n scores = Where(hidden, least, raw)\n p = Softmax(scores)\n y = MatMul(p, values)";
    let graph = graph(nodes).random(&[("keys", &[2, 4, 3]), ("values", &[2, 3, 5])]);
    check(&graph.weight("hidden", &tensor([[false, true, false], [true; 3]])), &[2, 2, 4], "FusedAttention")
}

#[test]
fn attention_takes_a_negative_factor_and_a_bias_that_hides_every_key() -> Result<()> {
    let nodes = "raw = MatMul(x, keys)\n scaled = Mul(raw, factor)\n scores = Add(scaled, bias)\n p = Softmax(scores)
        y = MatMul(p, values)";
    let graph = graph(nodes).random(&[("keys", &[2, 4, 3]), ("values", &[2, 3, 5])]).numbers(&[("factor", -3.0)]);
    let bias = tensor([[0.0, f32::MIN, 0.0], [f32::MIN; 3]]).to_bytes()?.into_owned();
    let value = message().bytes(1, "value").int(20, 4).bytes(5, header("", &[2, 3], DType::F32).bytes(9, bias));
    check(&graph.node(node("bias = Constant()").bytes(5, value)), &[2, 2, 4], "FusedAttention")
}
