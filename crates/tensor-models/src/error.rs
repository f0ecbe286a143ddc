//! How this crate words its errors.

use std::fmt::Display;

/// Returns an error of this `ErrorKind`.
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err(tensor_core::Error::new(tensor_core::ErrorKind::$kind, format!($($message)+)))
    };
}

/// The same, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::error::bail!($kind, $($message)+);
        }
    }};
}

pub(crate) use {bail, ensure};

/// In training, dropout would make a task's answers random, and batch norm would learn from its inputs.
pub(crate) fn refuse_training(is_training: bool) -> tensor_core::Result<()> {
    ensure!(!is_training, InvalidArgument, "the network is set to training: call its `eval()` first");
    Ok(())
}

/// The first few of a list, and the count of the others.
pub(crate) fn first_few(items: &[impl Display]) -> String {
    const SHOWN: usize = 3;
    let shown = items.iter().take(SHOWN).map(brief).collect::<Vec<_>>().join(", ");
    match items.len().saturating_sub(SHOWN) {
        0 => shown,
        others => format!("{shown} and {others} more"),
    }
}

/// Text from a file, cut to what fits in a message.
pub(crate) fn brief(text: impl Display) -> String {
    const SHOWN: usize = 160;
    let text = text.to_string();
    match text.char_indices().nth(SHOWN) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}
