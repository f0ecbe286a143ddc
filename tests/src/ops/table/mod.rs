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

/// Calls a reduction over the case's `dim`, which `keepdim` may keep.
macro_rules! over_dims {
    ($input:expr, $method:ident($($before:expr),*), $args:ident) => {
        match ($args.ints("dim"), $args.get("keepdim")) {
            (dims, true) => $input.$method($($before,)* tensor_core::Keep(dims)),
            (dims, false) => $input.$method($($before,)* dims),
        }
    };
}

mod algebra;
mod binary;
mod complex;
mod distributions;
mod indexing;
mod layers;
mod lookups;
mod losses;
mod optimizers;
mod pictures;
mod products;
mod reductions;
mod shapes;
mod signals;
mod special;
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
    complex::find,
    lookups::find,
    special::find,
    algebra::find,
    pictures::find,
    distributions::find,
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
