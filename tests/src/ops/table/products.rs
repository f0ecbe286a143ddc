//! Products and linear algebra.

use tensor_core::Tensor;

table! { args;
    "matmul" => args.input().matmul(args.tensor("other")),
    "addmm" => args.input().addmm(args.tensor("mat1"), args.tensor("mat2"), args.float("beta"), args.float("alpha")),
    "baddbmm" => {
        args.input().baddbmm(args.tensor("batch1"), args.tensor("batch2"), args.float("beta"), args.float("alpha"))
    },
    "dot" => args.input().dot(args.tensor("other")),
    "outer" => args.input().outer(args.tensor("other")),
    "einsum" => Tensor::einsum(args.text("equation"), &args.tensors("operands")),
    "linear" => args.input().linear(args.tensor("weight"), args.optional_tensor("bias")),
    "inv" => args.input().inv(),
    "det" => args.input().det(),
    "slogdet" => args.input().slogdet(),
    "solve" => args.input().solve(args.tensor("other")),
    "cholesky" => if args.get("upper") { args.input().cholesky_upper() } else { args.input().cholesky() },
    "qr" => args.input().qr().and_then(|(_, r)| r.abs()),
    "svdvals" => args.input().svdvals(),
    "eigvalsh" => args.input().eigvalsh(),
    "eigvals" => args.input().eigvals().and_then(|(real, imaginary)| Tensor::stack(&[real, imaginary], -1)),
}
