//! `cargo api` fails if a library crate's public API differs from its snapshot. `cargo api --update` adds what is new.

mod listing;

use std::collections::BTreeSet;
use std::error::Error;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    let outcome = match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => run(false),
        [flag] if flag == "--update" => run(true),
        _ => Err("usage: cargo api [--update]".into()),
    };
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(update: bool) -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this is a folder of the repository");
    let mut crates = BTreeSet::new();
    for entry in fs::read_dir(root.join("crates"))? {
        crates.insert(entry?.file_name().display().to_string());
    }
    let target = root.join("target/api");
    document(root, &target, &crates)?;

    let (mut removed, mut added, mut snapshots) = (0, 0, Vec::new());
    for name in &crates {
        let crate_name = name.replace('-', "_");
        let items = listing::items(&target.join(format!("doc/{crate_name}.json")), &crate_name)
            .map_err(|error| format!("{name}: {error}; this Rust may need a newer `public-api` in api/Cargo.toml"))?;
        let path = root.join(format!("api/{name}.txt"));
        let snapshot = if path.exists() { fs::read_to_string(&path)? } else { String::new() };
        let snapshot = snapshot.lines().map(String::from).collect::<BTreeSet<_>>();
        removed += snapshot.difference(&items).inspect(|item| println!("{name}: removed or changed: {item}")).count();
        added += items.difference(&snapshot).inspect(|item| println!("{name}: new: {item}")).count();
        snapshots.push((path, items));
    }
    match (removed, added) {
        (1.., _) => Err(format!("the public API may only grow; removed or changed items: {removed}").into()),
        (_, 1..) if !update => Err("the snapshot is stale: run `cargo api --update`".into()),
        (_, 0) => Ok(()),
        _ => snapshots.into_iter().try_for_each(|(path, items)| {
            Ok(fs::write(path, items.into_iter().map(|item| item + "\n").collect::<String>())?)
        }),
    }
}

fn document(root: &Path, target: &Path, crates: &BTreeSet<String>) -> Result<()> {
    let status = Command::new(env!("CARGO"))
        .args(["doc", "--quiet", "--locked", "--no-deps", "--all-features", "--target-dir"])
        .arg(target)
        .args(crates.iter().flat_map(|name| ["--package", name]))
        .current_dir(root)
        // The JSON output is unstable.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("RUSTDOCFLAGS", "-Z unstable-options --output-format json")
        .status()?;
    if status.success() { Ok(()) } else { Err("rustdoc failed".into()) }
}
