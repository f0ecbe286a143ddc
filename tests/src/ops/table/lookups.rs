//! Indexing by tensors, searching, counting and rearranging.

use tensor_core::{Result, ScatterReduce, Subscript, Tensor, Unique};

use crate::ops::args::Args;

table! { args;
    "index" => args.input().index(subscripts(args)),
    "index_put" => {
        let (mut copy, values) = (args.input().clone(), args.tensor("values"));
        let write = if args.get("accumulate") { Tensor::index_accumulate_ } else { Tensor::index_put_ };
        write(&mut copy, subscripts(args), values).map(|()| copy)
    },
    "take_along_dim" => match args.optional("dim", Args::int) {
        Some(dim) => args.input().take_along_dim(args.tensor("indices"), dim),
        None => args.input().reshape(-1)?.take_along_dim(&args.tensor("indices").reshape(-1)?, 0),
    },
    "scatter_reduce" => {
        use ScatterReduce::{Max, Mean, Min, Prod, Sum};
        let reduce = args.choice("reduce", [("sum", Sum), ("prod", Prod), ("mean", Mean), ("amax", Max), ("amin", Min)]);
        let (index, source) = (args.tensor("index"), args.tensor("src"));
        args.input().scatter_reduce(args.int("dim"), index, source, reduce, args.get("include_self"))
    },
    "masked_scatter" => args.input().masked_scatter(args.tensor("mask"), args.tensor("source")),
    "searchsorted" => args.tensor("sorted_sequence").searchsorted(args.input(), args.get("right")),
    "bucketize" => args.input().bucketize(args.tensor("boundaries"), args.get("right")),
    "bincount" => args.input().bincount(args.optional_tensor("weights"), args.get("minlength")),
    "unique" => listed(args.input().unique_all(Vec::from_iter(args.optional("dim", Args::int)))),
    "unique_consecutive" => listed(args.input().unique_consecutive(Vec::from_iter(args.optional("dim", Args::int)))),
    "isin" => args.tensor("elements").isin(args.tensor("test_elements"))?.ne(args.get::<bool>("invert")),
    "histc" => args.input().histc(args.get("bins"), args.float("min"), args.float("max")),
    "meshgrid" => meshgrid(args),
    "tile" => args.input().tile(args.ints("dims")),
    "rot90" => args.input().rot90(args.int("k"), args.ints("dims")),
    "diff" => {
        let parts = [args.optional_tensor("prepend"), Some(args.input()), args.optional_tensor("append")];
        Tensor::cat(&Vec::from_iter(parts.into_iter().flatten()), args.int("dim"))?.diff(args.get("n"), args.int("dim"))
    },
}

fn subscripts(args: &Args) -> Vec<Subscript> {
    let items = args.get::<Vec<serde_json::Value>>("indices").into_iter().enumerate();
    items
        .map(|(place, item)| if item.is_null() { (..).into() } else { args.tensor(&format!("indices.{place}")).into() })
        .collect()
}

fn listed(found: Result<Unique>) -> Result<Vec<Tensor>> {
    found.map(|found| vec![found.values, found.inverse, found.counts])
}

fn meshgrid(args: &Args) -> Result<Vec<Tensor>> {
    let mut vectors = args.tensors("tensors");
    let swapped = if args.text("indexing") == "xy" { vectors.len().min(2) } else { 0 };
    vectors[..swapped].reverse();
    let mut grids = Tensor::meshgrid(&vectors)?;
    grids[..swapped].reverse();
    Ok(grids)
}
