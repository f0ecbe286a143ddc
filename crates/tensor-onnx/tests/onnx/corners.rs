//! Uses of operators that ONNX's own tests leave out. The values are ONNX Runtime's.

use tensor_core::{DType, Result, Tensor};
use tensor_nn::Module;
use tensor_onnx::{LoadOptions, Model};

use crate::writer::{Graph, assert_close, assert_fails, message, normal, opset, run, tensor};

fn graph(nodes: &str) -> Graph {
    Graph::new(&["x"], nodes, &["y"])
}

fn at_opset(graph: &Graph, version: i64) -> Result<Model> {
    Model::from_bytes(&message().bytes(7, &graph.0).bytes(8, opset("", version)).0, &tensor_cpu::device())
}

#[test]
fn aligned_corners_stay_aligned_when_a_scale_gives_no_whole_size() -> Result<()> {
    let resize = graph("y = Resize(x, , scales) mode=linear coordinate_transformation_mode=align_corners");
    let x = tensor([0f32, 1.0, 2.0, 3.0, 4.0]);
    let resized =
        |scale: f32, version| run(&at_opset(&resize.clone().weight("scales", &tensor([scale])), version)?, &x);
    assert_close(&resized(0.5, 17)?, &tensor([0f32, 4.0]));
    assert_close(&resized(1.5, 19)?, &Tensor::linspace(0.0, 4.0, 7, DType::F32, x.device())?);
    Ok(())
}

#[test]
fn a_mask_of_one_column_broadcasts_in_opset_23() -> Result<()> {
    let (x, zeros) = (normal(0, &[1, 2, 3, 4]), Tensor::zeros([3, 1], DType::F32, &tensor_cpu::device())?);
    let masked = at_opset(&graph("y = Attention(x, x, x, mask)").weight("mask", &zeros), 23)?;
    assert_close(&run(&masked, &x)?, &run(&at_opset(&graph("y = Attention(x, x, x)"), 23)?, &x)?);
    Ok(())
}

#[test]
fn what_the_references_disagree_on_is_refused() {
    assert_fails(at_opset(&graph("y = Attention(x, x, x, , , , x) is_causal=1"), 24), &["nonpad_kv_seqlen"]);
    assert_fails(graph("y = MaxUnpool(x, x, x) kernel_shape=[2]").load(), &["output_shape"]);
}

#[test]
fn inputs_that_make_no_sense_are_errors() -> Result<()> {
    let (x, lengths) =
        (normal(0, &[3, 2]), |values: Vec<i64>| graph("y = ReverseSequence(x, n)").weight("n", &tensor(values)));
    let pad = graph("y = Pad(x, pads, value)").weight("pads", &tensor([1i64; 4])).weight("value", &tensor([1f32, 2.0]));
    let range = graph("y = Range(one, nan, one)").numbers(&[("one", 1.0), ("nan", f32::NAN)]);
    for (graph, operator) in
        [(lengths(vec![2]), "Reverse"), (lengths(vec![-1, 2]), "Reverse"), (pad, "Pad"), (range, "finite")]
    {
        assert_fails(run(&graph.load()?, &x), &[operator]);
    }
    Ok(())
}

#[test]
fn empty_inputs_take_no_time() -> Result<()> {
    let rnn = graph("y = RNN(x, w, r)").random(&[("w", &[1, 2, 1]), ("r", &[1, 2, 2])]);
    assert_eq!(run(&rnn.load()?, &normal(0, &[1 << 26, 0, 1]))?.dims(), [1 << 26, 1, 0, 2]);
    assert_eq!(run(&graph("y = Hardmax(x)").load()?, &normal(0, &[2, 0]))?.dims(), [2, 0]);
    Ok(())
}

#[test]
fn patterns_keep_the_plain_answer_at_their_edges() -> Result<()> {
    let hides_nan =
        "k = Add(x, poison)\n s = MatMul(x, k)\n m = Where(hidden, lowest, s)\n p = Softmax(m)\n y = MatMul(p, x)";
    let graphs = [
        graph("p = MatMul(x, w)\n y = Clip(p, high, low)")
            .random(&[("w", &[3, 3])])
            .numbers(&[("high", 1.0), ("low", -1.0)]),
        graph("s = MatMul(x, x)\n p = Softmax(s)\n y = MatMul(p, p)"),
        (graph(hides_nan)
            .weight("poison", &tensor([0.0, 0.0, f32::NAN]))
            .weight("hidden", &tensor([false, false, true])))
        .numbers(&[("lowest", f32::NEG_INFINITY)]),
    ];
    let x = normal(0, &[2, 3, 3]);
    for graph in graphs {
        assert_close(
            &run(&graph.load()?, &x)?,
            &run(&graph.load_with(&LoadOptions::new().with_optimization(false))?, &x)?,
        );
    }
    Ok(())
}

#[test]
fn the_highest_of_two_opsets_of_a_domain_counts() -> Result<()> {
    let file = message().bytes(7, &graph("y = Softmax(x)").0).bytes(8, opset("ai.onnx", 13)).bytes(8, opset("", 11));
    let x = normal(0, &[2, 3, 4]);
    assert_close(&run(&Model::from_bytes(&file.0, &tensor_cpu::device())?, &x)?, &x.softmax(-1)?);
    Ok(())
}

#[test]
fn a_sign_passes_nan_on() -> Result<()> {
    let signs = run(&graph("y = Sign(x)").load()?, &tensor([-2.0, f32::NAN]))?.to_vec::<f32>()?;
    assert!(signs[0] == -1.0 && signs[1].is_nan());
    Ok(())
}

#[test]
fn without_a_threshold_no_score_is_too_low() -> Result<()> {
    let boxes = tensor([[[0f32, 0.0, 1.0, 1.0], [5.0, 5.0, 6.0, 6.0]]]);
    let graph = graph("y = NonMaxSuppression(boxes, x, most)").weight("boxes", &boxes).weight("most", &tensor([5i64]));
    assert_eq!(run(&graph.load()?, &tensor([[[f32::NEG_INFINITY, 0.2]]]))?.to_vec::<i64>()?, [0, 0, 1, 0, 0, 0]);
    Ok(())
}

#[test]
fn a_picture_of_bytes_is_sampled() -> Result<()> {
    let sample =
        graph("y = GridSample(x, grid) mode=nearest").weight("grid", &tensor([[[[0.5f32, -0.5], [-0.5, 0.5]]]]));
    assert_eq!(run(&sample.load()?, &tensor([[[[1u8, 2], [3, 4]]]]))?.to_vec::<u8>()?, [2, 3]);
    Ok(())
}

#[test]
fn the_bins_of_a_box_on_a_ramp_hold_their_centres() -> Result<()> {
    let align = graph("y = RoiAlign(x, boxes, pictures) output_height=2 output_width=3");
    let align = align.weight("boxes", &tensor([[1f32, 2.0, 7.0, 5.0]])).weight("pictures", &tensor([1i64]));
    let ramp = Tensor::arange(0, 2 * 2 * 6 * 10, 1, DType::F32, &tensor_cpu::device())?.reshape([2, 2, 6, 10])?;
    let centres = tensor([[22.5f32], [37.5]]).add(tensor([1.5f32, 3.5, 5.5]))?;
    assert_fails(run(&align.load()?, &normal(0, &[2, 2, 0, 3])), &["no pixels"]);
    assert_close(&run(&align.load()?, &ramp)?, &centres.add(tensor([[[[120f32]], [[180.0]]]]))?);
    Ok(())
}

/// A `clip` that is never reached keeps a node off the stock layers.
#[test]
fn the_usual_recurrent_cells_agree_with_the_general_one() -> Result<()> {
    let cells = [("y, h = RNN", 1, ""), ("y, h = GRU", 3, "linear_before_reset=1"), ("y, h, c = LSTM", 4, "")];
    for ((cell, gates, setting), bias) in cells.into_iter().flat_map(|cell| [(cell, "b"), (cell, "")]) {
        let results = |clip: &str| {
            let node = format!("{cell}(x, w, r, {bias}, lengths, first) direction=bidirectional {setting} {clip}");
            let weights: [(_, &[usize]); 4] =
                [("w", &[2, 2 * gates, 3]), ("r", &[2, 2 * gates, 2]), ("first", &[2, 3, 2]), ("b", &[2, 4 * gates])];
            let graph = Graph::new(&["x"], &node, &["y", "h"]).random(&weights[..3 + bias.len()]);
            let model = graph.weight("lengths", &tensor([3i64, 0, 5])).load()?;
            model.unfreeze();
            let outputs = model.run([("x", normal(0, &[6, 3, 3]))])?;
            let (y, last) = (outputs.tensor("y")?.clone(), outputs.tensor("h")?.clone());
            assert_eq!(last.select(1, 1)?.to_vec::<f32>()?, [0.0; 4]);
            let gradients = y.sin()?.sum(..)?.add(last.exp()?.sum(..)?)?.backward()?;
            let gradients = model.parameters().into_iter().map(|parameter| gradients[&parameter].clone());
            Result::<Vec<_>>::Ok([y, last].into_iter().chain(gradients).collect())
        };
        results("")?.iter().zip(&results("clip=1e9")?).for_each(|(got, want)| assert_close(got, want));
    }
    Ok(())
}

#[test]
fn a_huge_pooling_window_is_refused() {
    assert_fails(
        graph("y = AveragePool(x) kernel_shape=[3,2147483647] auto_pad=SAME_UPPER").load(),
        &["over the limit"],
    );
}
