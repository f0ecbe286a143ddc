//! What the program says of tables.

use std::path::Path;
use std::process::Command;

/// Its stdout and stderr.
fn inspect(command: &str, table: &str) -> (String, String) {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("inspect-{command}.csv"));
    std::fs::write(&path, table).unwrap();
    let target = (command == "convert").then(|| path.with_extension("npy"));
    let output = Command::new(env!("CARGO_BIN_EXE_inspect")).arg(command).arg(&path).args(target).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn rows_that_hold_only_nan_get_a_warning_on_stderr() {
    for command in ["list", "print", "convert"] {
        let (listing, warning) = inspect(command, "a,b\n1,2\n,\n3,\n,\n");
        assert!(warning.contains("2 of 4 rows hold only NaN, the first at index 1"), "{warning}");
        assert!(!listing.contains("warning"));
        assert_eq!(inspect(command, "a,b\n1,2\n3,\n").1, "");
    }
}
