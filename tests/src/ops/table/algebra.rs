//! More products, linear systems, and functions of matrices.

use tensor_core::{MatrixNorm, Result, Tensor, Triangle};

use crate::ops::args::Args;

table! { args;
    "tensordot" => args.input().tensordot(args.tensor("other"), args.ints("input_dims"), args.ints("other_dims")),
    "kron" => args.input().kron(args.tensor("other")),
    "cross" => args.input().cross(args.tensor("other"), args.int("dim")),
    "solve_triangular" => solve_triangular(args),
    "cholesky_solve" => args.input().cholesky_solve(&transposed_if(args.get("upper"), args.tensor("factor"))?),
    "lstsq" => args.input().lstsq(args.tensor("other")),
    "pinv" => args.input().pinv(args.get("atol"), args.get("rtol")),
    "matrix_rank" => args.input().matrix_rank(args.get("atol"), args.get("rtol")),
    "matrix_exp" => args.input().matrix_exp(),
    "matrix_power" => args.input().matrix_power(args.int("n")),
    "matrix_norm" => over_dims!(args.input(), matrix_norm(order(args)), args),
}

fn transposed_if(transposes: bool, matrices: &Tensor) -> Result<Tensor> {
    if transposes { matrices.mt() } else { Ok(matrices.clone()) }
}

fn solve_triangular(args: &Args) -> Result<Tensor> {
    let is_right = !args.get::<bool>("left");
    let triangle = match (args.get::<bool>("upper") != is_right, args.get("unitriangular")) {
        (true, true) => Triangle::UnitUpper,
        (true, false) => Triangle::Upper,
        (false, true) => Triangle::UnitLower,
        (false, false) => Triangle::Lower,
    };
    let (matrices, sides) = (transposed_if(is_right, args.input())?, transposed_if(is_right, args.tensor("other"))?);
    transposed_if(is_right, &matrices.solve_triangular(&sides, triangle)?)
}

fn order(args: &Args) -> MatrixNorm {
    let orders = [
        ("fro", MatrixNorm::Frobenius),
        ("nuc", MatrixNorm::Nuclear),
        ("1", MatrixNorm::GreatestColumn),
        ("-1", MatrixNorm::LeastColumn),
        ("2", MatrixNorm::Spectral),
        ("-2", MatrixNorm::LeastSingularValue),
        ("inf", MatrixNorm::GreatestRow),
        ("-inf", MatrixNorm::LeastRow),
    ];
    args.choice("ord", orders)
}
