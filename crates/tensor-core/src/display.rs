//! Prints a tensor as PyTorch does.

use std::fmt;

use crate::{DType, Result, Tensor};

/// Larger tensors show only the edges of each dimension.
const FULL_UP_TO: usize = 1000;
const EDGE: usize = 3;
const LINE_WIDTH: usize = 80;
const OPENING: &str = "tensor(";

/// Aligned columns, with the middle of a large tensor left out. `{:.2}` sets the precision, which is 4 by default.
#[doc = example!(
    "let x = Tensor::new([[0.5f32, -12.0], [f32::NAN, 3.0]], &cpu)?;",
    "assert_eq!(format!(\"{x:.2}\"), \"tensor([[  0.50, -12.00],\\n        [   nan,   3.00]])\");",
)]
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(OPENING)?;
        match Table::new(self, f.precision().unwrap_or(4)) {
            Ok(_) if self.numel() == 0 && self.rank() == 1 => f.write_str("[]")?,
            Ok(_) if self.numel() == 0 => write!(f, "[], shape={}", self.shape())?,
            Ok(table) => table.write(f, 0, &table.cells)?,
            // `to_string` would panic on a formatting error.
            Err(error) => write!(f, "<{error}>")?,
        }
        if self.device().name() != "cpu" {
            write!(f, ", device={}", self.device())?;
        }
        if self.dtype() != DType::F32 && (self.numel() == 0 || !matches!(self.dtype(), DType::I64 | DType::Bool)) {
            write!(f, ", dtype={}", self.dtype())?;
        }
        match self.history() {
            Some(history) if history.is_leaf() => f.write_str(", requires_grad=true)"),
            Some(history) => write!(f, ", grad_fn={})", history.op()),
            None => f.write_str(")"),
        }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The elements that are shown, as text.
struct Table {
    cells: Vec<String>,
    width: usize,
    /// For each dimension, how many indices are shown, and whether some are left out between them.
    dims: Vec<(usize, bool)>,
}

impl Table {
    fn new(tensor: &Tensor, precision: usize) -> Result<Table> {
        let (mut shown, mut dims) = (tensor.detach(), Vec::new());
        for (dim, &size) in tensor.dims().iter().enumerate() {
            let elided = tensor.numel() > FULL_UP_TO && size > 2 * EDGE;
            if elided {
                // As a view, so that only the corners are ever read: `[.., size, ..]` becomes `[.., 2, EDGE, ..]`.
                let at = dim + shown.rank() - tensor.rank();
                let edges = shown.layout().sliced(at, 0, EDGE, 1);
                shown = shown.with_layout(edges.inserted(at, 2, (size - EDGE) * edges.strides()[at]));
            }
            dims.push((if elided { 2 * EDGE } else { size }, elided));
        }
        let cells = match tensor.dtype() {
            DType::Bool => shown.to_vec::<bool>()?.iter().map(bool::to_string).collect(),
            DType::U64 => shown.to_vec::<u64>()?.iter().map(u64::to_string).collect(),
            DType::C64 | DType::C128 => {
                let [real, imaginary] = [shown.real()?, shown.imag()?].map(|part| texts(&part, precision));
                let joined = |(real, imaginary): (String, String)| {
                    format!("{real}{}{imaginary}j", if imaginary.starts_with('-') { "" } else { "+" })
                };
                real?.into_iter().zip(imaginary?).map(joined).collect()
            }
            DType::F16 | DType::BF16 | DType::F32 | DType::F64 => texts(&shown, precision)?,
            DType::U8 | DType::I8 | DType::U16 | DType::I16 | DType::U32 | DType::I32 | DType::I64 => {
                shown.cast(DType::I64)?.to_vec::<i64>()?.iter().map(i64::to_string).collect()
            }
        };
        Ok(Table { width: cells.iter().map(String::len).max().unwrap_or(0), cells, dims })
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, dim: usize, cells: &[String]) -> fmt::Result {
        let Some(&(count, elided)) = self.dims.get(dim) else { return write!(f, "{:>1$}", cells[0], self.width) };
        let (indent, inner_rank) = (OPENING.len() + dim + 1, self.dims.len() - dim - 1);
        let per_line = if inner_rank > 0 { 1 } else { (LINE_WIDTH.saturating_sub(indent) / (self.width + 2)).max(1) };
        let mut items: Vec<_> = cells.chunks(cells.len() / count).map(Some).collect();
        if elided {
            items.insert(EDGE, None);
        }
        f.write_str("[")?;
        for (position, item) in items.into_iter().enumerate() {
            match position {
                0 => {}
                _ if position % per_line == 0 => write!(f, ",{}{:indent$}", "\n".repeat(inner_rank.max(1)), "")?,
                _ => f.write_str(", ")?,
            }
            match item {
                Some(cells) => self.write(f, dim + 1, cells)?,
                None => f.write_str(if inner_rank == 0 { " ..." } else { "..." })?,
            }
        }
        f.write_str("]")
    }
}

/// One notation for all: whole numbers, fixed point, or scientific if the range is wide.
fn floats(values: &[f64], precision: usize) -> Vec<String> {
    let magnitudes = || values.iter().map(|value| value.abs()).filter(|value| value.is_finite() && *value != 0.0);
    let (least, greatest) = (magnitudes().fold(f64::INFINITY, f64::min), magnitudes().fold(0.0, f64::max));
    let scientific = greatest / least > 1000.0 || greatest > 1e8 || least < 1e-4;
    let whole = magnitudes().all(|value| value.fract() == 0.0);
    let text = |&value: &f64| match value {
        _ if !value.is_finite() => value.to_string().to_lowercase(),
        _ if scientific => {
            let text = format!("{value:.precision$e}");
            let (digits, exponent) = text.split_once('e').unwrap_or((&text, "0"));
            format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
        }
        _ if whole => format!("{value:.0}."),
        _ => format!("{value:.precision$}"),
    };
    values.iter().map(text).collect()
}

fn texts(tensor: &Tensor, precision: usize) -> Result<Vec<String>> {
    Ok(floats(&tensor.to_f64_vec()?, precision))
}
