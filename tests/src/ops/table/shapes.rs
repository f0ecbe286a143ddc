//! Operators that rearrange elements.

use tensor_core::{Operand, PadMode, Result, Slice, Tensor};

use super::Args;

table! { args;
    "reshape" => args.input().reshape(args.ints("shape")),
    "flatten" => args.input().flatten(args.int("start_dim"), args.int("end_dim")),
    "unflatten" => args.input().unflatten(args.int("dim"), args.ints("sizes")),
    "squeeze" => args.input().squeeze(args.ints("dim")),
    "unsqueeze" => args.input().unsqueeze(args.int("dim")),
    "permute" => args.input().permute(args.ints("dims")),
    "transpose" => args.input().transpose(args.int("dim0"), args.int("dim1")),
    "movedim" => args.input().movedim(args.ints("source"), args.ints("destination")),
    "expand" => args.input().expand(args.ints("size")),
    "repeat" => args.input().repeat(args.ints("repeats")),
    "repeat_interleave" => repeat_interleave(args, args.int("repeats")),
    "repeat_interleave_tensor" => repeat_interleave(args, args.tensor("repeats")),
    "narrow" => args.input().narrow(args.int("dim"), args.int("start"), args.get("length")),
    "select" => args.input().select(args.int("dim"), args.int("index")),
    "slice" => {
        let bound = |name, open| args.optional(name, Args::int).unwrap_or(open);
        let slice = Slice::range(bound("start", 0), bound("end", i64::MAX)).with_step(args.int("step"));
        args.input().slice_dim(args.int("dim"), slice)
    },
    "flip" => args.input().flip(args.ints("dims")),
    "roll" => match &args.ints("dims")[..] {
        [] => args.input().roll(args.ints("shifts"), ..),
        dims => args.input().roll(args.ints("shifts"), dims),
    },
    "cat" => Tensor::cat(&args.tensors("tensors"), args.int("dim")),
    "stack" => Tensor::stack(&args.tensors("tensors"), args.int("dim")),
    "split" => args.input().split(args.get("split_size"), args.int("dim")),
    "split_with_sizes" => args.input().split_with_sizes(args.ints("split_sizes"), args.int("dim")),
    "chunk" => args.input().chunk(args.get("chunks"), args.int("dim")),
    "unbind" => args.input().unbind(args.int("dim")),
    "pad" => args.input().pad(args.ints("pad"), pad_mode(args)),
    "tril" => args.input().tril(args.int("diagonal")),
    "triu" => args.input().triu(args.int("diagonal")),
    "diagonal" => args.input().diagonal(args.int("offset"), args.int("dim1"), args.int("dim2")),
    "diag_embed" => args.input().diag_embed(args.int("offset"), args.int("dim1"), args.int("dim2")),
    "trace" => args.input().trace(),
    "unfold" => args.input().unfold(args.int("dimension"), args.get("size"), args.get("step")),
}

fn repeat_interleave(args: &Args, counts: impl Operand) -> Result<Tensor> {
    match args.optional("dim", Args::int) {
        Some(dim) => args.input().repeat_interleave(counts, dim),
        None => args.input().repeat_interleave(counts, ..),
    }
}

fn pad_mode(args: &Args) -> PadMode {
    let modes = [
        ("constant", PadMode::from(args.float("value"))),
        ("reflect", PadMode::Reflect),
        ("replicate", PadMode::Replicate),
        ("circular", PadMode::Circular),
    ];
    args.choice("mode", modes)
}
