//! `hub MODEL FILE` prints the path of a model's file, after downloading it if need be.

use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let [model, name] = &arguments[..] else {
        eprintln!("usage: hub MODEL FILE");
        return ExitCode::FAILURE;
    };
    match hub::file(model, name) {
        Ok(path) => {
            println!("{}", path.display());
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
