//! Complex arithmetic and products.

use tensor_core::{Result, Tensor};

table! { args;
    "complex_add" => args.complex("input")?.add(&args.complex("other")?)?.view_as_real(),
    "complex_mul" => args.complex("input")?.mul(&args.complex("other")?)?.view_as_real(),
    "complex_div" => args.complex("input")?.div(&args.complex("other")?)?.view_as_real(),
    "complex_matmul" => args.complex("input")?.matmul(&args.complex("other")?)?.view_as_real(),
    "complex_add_real" => args.complex("input")?.add(args.tensor("other"))?.view_as_real(),
    "complex_mul_real" => args.complex("input")?.mul(args.tensor("other"))?.view_as_real(),
    "complex_div_real" => args.complex("input")?.div(args.tensor("other"))?.view_as_real(),
    "complex_conj" => args.complex("input")?.conj()?.view_as_real(),
    "complex_exp" => args.complex("input")?.exp()?.view_as_real(),
    "complex_log" => args.complex("input")?.log()?.view_as_real(),
    "complex_sqrt" => args.complex("input")?.sqrt()?.view_as_real(),
    "real_div_complex" => args.input().div(args.complex("other")?)?.view_as_real(),
    "complex_abs" => args.complex("input")?.abs(),
    "complex_angle" => args.complex("input")?.angle(),
    "polar" => Tensor::polar(args.tensor("abs"), args.tensor("angle"))?.view_as_real(),
    "complex_sum" => over_dims!(args.complex("input")?, sum(), args)?.view_as_real(),
    "complex_einsum" => {
        let operands = args.tensors("operands").into_iter().map(Tensor::view_as_complex).collect::<Result<Vec<_>>>()?;
        Tensor::einsum(args.text("equation"), &operands)?.view_as_real()
    },
}
