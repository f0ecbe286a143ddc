//! The runner must fail whatever is wrong, or a clean run means nothing.

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};

use super::Case;
use crate::{Report, Verdict};

fn corpus() -> Vec<u8> {
    let floats = |values: &[f32]| values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>();
    let integers = |values: &[i64]| values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>();
    let tensors = [
        ("x", Dtype::F32, vec![2], floats(&[2.0, 3.0])),
        ("x with gaps", Dtype::F32, vec![4], floats(&[f32::NAN, 2.0, f32::NAN, 3.0])),
        ("squares", Dtype::F32, vec![2], floats(&[4.0, 9.0])),
        ("nearly", Dtype::F32, vec![2], floats(&[4.0, 9.5])),
        ("column", Dtype::F32, vec![2, 1], floats(&[4.0, 9.0])),
        ("integers", Dtype::I64, vec![2], integers(&[4, 9])),
        ("seed", Dtype::F32, vec![2], floats(&[1.0, 10.0])),
        ("gradient", Dtype::F32, vec![2], floats(&[4.0, 60.0])),
        ("nan", Dtype::F32, vec![2], floats(&[4.0, f32::NAN])),
        ("infinity", Dtype::F32, vec![2], floats(&[4.0, f32::INFINITY])),
        ("huge", Dtype::I64, vec![1], integers(&[1 << 60])),
        ("nearly -huge", Dtype::I64, vec![1], integers(&[1 - (1 << 60)])),
    ];
    let views =
        tensors.iter().map(|(key, dtype, dims, bytes)| (key, TensorView::new(*dtype, dims.clone(), bytes).unwrap()));
    safetensors::serialize(views, None).unwrap()
}

/// Runs a correct case of `square`, with `changes` made to it.
fn run(op: &str, changes: Value) -> Result<(), Verdict> {
    let mut case = json!({"id": "test", "args": {"input": {"tensor": "x"}}, "outputs": ["squares"]});
    case.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let case: Case = serde_json::from_value(case).unwrap();
    case.check(op, &SafeTensors::deserialize(&corpus()).unwrap(), &tensor_cpu::device())
}

#[track_caller]
fn assert_fails(op: &str, changes: Value, reason: &str) {
    assert_eq!(run(op, changes), Err(Verdict::Failed(reason.into())));
}

#[test]
fn a_right_value_and_gradient_pass_through_a_view() {
    let input = json!({"tensor": "x with gaps", "view": {"shape": [2], "strides": [2], "offset": 1}});
    let changes = json!({"args": {"input": input}, "grad_outputs": ["seed"], "grads": {"input": "gradient"}});
    assert_eq!(run("square", changes), Ok(()));
}

#[test]
fn a_wrong_value_fails_just_outside_the_tolerance() {
    assert_eq!(run("square", json!({"outputs": ["nearly"], "rtol": 0.04, "atol": 0.13})), Ok(()));
    let changes = json!({"outputs": ["nearly"], "rtol": 0.04, "atol": 0.11});
    assert_fails("square", changes, "output 0: element 1 is 9.0, want 9.5 (1 of 2 differ)");
}

#[test]
fn nan_and_infinity_match_only_themselves() {
    for got in ["squares", "nan", "infinity"] {
        for want in ["squares", "nan", "infinity"] {
            let changes = json!({"args": {"input": {"tensor": got}}, "outputs": [want], "rtol": 1.0, "atol": 1e30});
            assert_eq!(run("abs", changes).is_ok(), got == want, "{got} against {want}");
        }
    }
}

#[test]
fn integers_must_be_equal_in_every_bit() {
    let changes = json!({"args": {"input": {"tensor": "huge"}}, "outputs": ["nearly -huge"], "atol": 2.0});
    let reason = "output 0: element 0 is -1152921504606846976, want -1152921504606846975 (1 of 1 differ)";
    assert_fails("neg", changes, reason);
}

#[test]
fn a_wrong_gradient_fails() {
    let changes = json!({"grad_outputs": ["seed"], "grads": {"input": "squares"}});
    assert_fails("square", changes, "gradient of input: element 1 is 60.0, want 9.0 (1 of 2 differ)");
}

#[test]
fn a_missing_gradient_fails() {
    assert_fails("square", json!({"grad_outputs": [null], "grads": {"input": "gradient"}}), "input got no gradient");
}

#[test]
fn a_wrong_shape_fails() {
    assert_fails("square", json!({"outputs": ["column"]}), "output 0: got f32[2], want f32[2, 1]");
}

#[test]
fn a_wrong_dtype_fails() {
    assert_fails("square", json!({"outputs": ["integers"]}), "output 0: got f32[2], want i64[2]");
}

#[test]
fn a_wrong_number_of_outputs_fails() {
    assert_fails("square", json!({"outputs": ["squares", "squares"]}), "got 1 outputs, want 2");
}

#[test]
fn an_error_case_passes_only_if_the_op_refuses() {
    assert_eq!(run("bitwise_not", json!({"error": true})), Ok(()));
    assert_fails("square", json!({"error": true}), "the call was not refused");
    let past_the_end = json!({"tensor": "x", "view": {"shape": [3], "strides": [1], "offset": 0}});
    let outcome = run("square", json!({"args": {"input": past_the_end}, "error": true}));
    assert!(matches!(outcome, Err(Verdict::Failed(_))), "{outcome:?}");
}

#[test]
fn a_panic_fails_and_an_unknown_op_is_skipped() {
    let mut report = Report::default();
    report.check("right", || run("square", json!({})));
    report.check("lacks an argument", || run("elu", json!({"error": true})));
    report.check("unknown", || run("no_such_op", json!({})));
    assert_eq!(report.to_string(), "1 passed, 1 failed, 1 skipped");
}
