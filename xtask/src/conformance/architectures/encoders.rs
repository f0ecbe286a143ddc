//! The tasks of encoders, and of encoders with a decoder.

use tensor_tests::Verdict;

use super::{Case, Outcome};

pub(super) fn check(case: &Case<'_>) -> Outcome {
    Err(Verdict::Skipped(format!("the runner does not have the task {}", case.description.task)))
}
