//! Maps each operator of the corpus to the public API. An entry passes its arguments on, and checks none of them.

/// Defines `find` from lines of `"name" => call`, in which `$args` names the case's [`Args`].
macro_rules! table {
    ($args:ident; $($name:literal => $call:expr,)+) => {
        pub fn find(op: &str) -> Option<super::Op> {
            match op {
                $($name => Some(|$args| $call.map(super::Outputs::into_list)),)+
                _ => None,
            }
        }
    };
}

mod binary;
mod indexing;
mod layers;
mod losses;
mod optimizers;
mod products;
mod reductions;
mod shapes;
mod signals;
mod unary;

use tensor_core::{Result, Tensor};

use super::args::Args;

pub type Op = fn(&Args) -> Result<Vec<Tensor>>;

const FAMILIES: &[fn(&str) -> Option<Op>] = &[
    unary::find,
    binary::find,
    reductions::find,
    shapes::find,
    indexing::find,
    products::find,
    layers::find,
    signals::find,
    losses::find,
    optimizers::find,
];

pub fn find(op: &str) -> Option<Op> {
    FAMILIES.iter().find_map(|find| find(op))
}

/// What an operator can return.
trait Outputs {
    fn into_list(self) -> Vec<Tensor>;
}

impl Outputs for Tensor {
    fn into_list(self) -> Vec<Tensor> {
        vec![self]
    }
}

impl Outputs for (Tensor, Tensor) {
    fn into_list(self) -> Vec<Tensor> {
        vec![self.0, self.1]
    }
}

impl Outputs for Vec<Tensor> {
    fn into_list(self) -> Vec<Tensor> {
        self
    }
}
