//! The frame around the examples in this crate's documentation.

/// A doctest from these lines, with the crate's names imported, a device called `cpu`, and `?` allowed.
macro_rules! example {
    ($($line:expr),+ $(,)?) => {
        concat!(
            "\n```\n# use tensor_core::*;\nlet cpu = tensor_cpu::device();\n",
            $($line, "\n",)+
            "# Ok::<(), Error>(())\n```\n"
        )
    };
}
