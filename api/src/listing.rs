//! A crate's public items, one to a line, from rustdoc's JSON.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

/// The compiler's own traits, but for `Send` and `Sync`.
const UNPROMISED: [&str; 6] = ["Freeze", "RefUnwindSafe", "StructuralPartialEq", "Unpin", "UnsafeUnpin", "UnwindSafe"];

/// The traits of `tensor_core::backend`, which is hidden and may change.
const INTERNAL: [&str; 9] = [
    "Backend",
    "Elementwise",
    "FusedKernels",
    "Generate",
    "Indexing",
    "Memory",
    "Products",
    "QuantizedKernels",
    "Reductions",
];

pub fn items(json: &Path, crate_name: &str) -> public_api::Result<BTreeSet<String>> {
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
    let lines: Vec<_> = api.items().map(|item| (item, with_short_paths(&item.to_string(), crate_name))).collect();
    let trait_impls: HashSet<_> =
        lines.iter().filter(|(_, line)| implemented_trait(line).is_some()).map(|(item, _)| item.id()).collect();
    let is_listed = |(item, line): &(&public_api::PublicItem, String)| match implemented_trait(line) {
        Some(name) => !name.starts_with('!') && !UNPROMISED.contains(&name) && !INTERNAL.contains(&name),
        // The head of a block of methods matters only for its bounds.
        None if line.starts_with("impl") => line.contains(": "),
        // The trait says which methods its implementations have.
        None => !(line.contains("fn ") && item.parent_id().is_some_and(|id| trait_impls.contains(&id))),
    };
    Ok(lines.into_iter().filter(is_listed).map(|(_, line)| line).collect())
}

/// The last word of the trait in `impl Trait for Type`.
fn implemented_trait(line: &str) -> Option<&str> {
    line.strip_prefix("impl")?.split_once(" for ")?.0.rsplit(' ').next()
}

/// Sealed traits and other crates' items come with their private modules, which are free to move.
fn with_short_paths(line: &str, crate_name: &str) -> String {
    static PATH: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\b([a-z]\w*)::((?:[a-z]\w*::)*)").expect("it is valid"));
    let shortened = |path: &Captures<'_>| match (&path[1], &path[2]) {
        (_, modules) if modules.ends_with("sealed::") => "sealed::".into(),
        (root, modules) if root == crate_name => modules.into(),
        (root, _) if root.starts_with("tensor_") || ["core", "alloc"].contains(&root) => String::new(),
        ("std", modules) => modules.split_inclusive("::").next().unwrap_or_default().into(),
        (root, _) => format!("{root}::"),
    };
    PATH.replace_all(line, shortened).into()
}
