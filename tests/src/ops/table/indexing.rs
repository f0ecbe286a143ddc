//! Indexing and creation.

use tensor_core::Tensor;

use super::Args;

table! { args;
    "index_select" => args.input().index_select(args.int("dim"), args.tensor("index")),
    "index_add" => args.input().index_add(args.int("dim"), args.tensor("index"), args.tensor("source")),
    "index_copy" => args.input().index_copy(args.int("dim"), args.tensor("index"), args.tensor("source")),
    "gather" => args.input().gather(args.int("dim"), args.tensor("index")),
    "scatter" => args.input().scatter(args.int("dim"), args.tensor("index"), args.tensor("src")),
    "scatter_scalar" => args.input().scatter(args.int("dim"), args.tensor("index"), args.scalar("value")),
    "scatter_add" => args.input().scatter_add(args.int("dim"), args.tensor("index"), args.tensor("src")),
    "masked_select" => args.input().masked_select(args.tensor("mask")),
    "nonzero" => args.input().nonzero(),
    "one_hot" => args.tensor("indices").one_hot((args.int("num_classes") != -1).then(|| args.get("num_classes"))),
    "embedding" => match args.optional("padding_idx", Args::int) {
        Some(row) => args.tensor("weight").embedding_with_padding(args.tensor("indices"), row),
        None => args.tensor("weight").embedding(args.tensor("indices")),
    },
    "arange" => {
        let [start, end, step] = ["start", "end", "step"].map(|name| args.scalar(name));
        Tensor::arange(start, end, step, args.dtype(), args.device)
    },
    "linspace" => Tensor::linspace(args.float("start"), args.float("end"), args.get("steps"), args.dtype(), args.device),
    "eye" => Tensor::eye(args.get("n"), args.get("m"), args.dtype(), args.device),
}
