//! Einstein summation, as a chain of batched matrix products.

use crate::Tensor;
use crate::autocast::{lowered, without_autocast};
use crate::call::op;
use crate::error::{Result, bail, ensure};
use crate::shape::PerDim;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// One of the dimensions under `...`, counted from the right so that they broadcast.
    Ellipsis(std::cmp::Reverse<usize>),
    Letter(char),
}

/// A tensor with a different label on each dimension.
struct Labelled {
    tensor: Tensor,
    labels: Vec<Label>,
}

impl Tensor {
    /// The sum of products that `equation` describes, such as `"bij,bjk->bik"`. Without `->`, the output has the
    /// letters that occur once, in order. `...` stands for dimensions that broadcast. Operands are combined from left
    /// to right.
    #[doc = example!(
        "let a = Tensor::new([[1, 2], [3, 4]], &cpu)?;",
        "assert_eq!(Tensor::einsum(\"ij,jk->ki\", &[&a, &a])?.to_vec::<i32>()?, [7, 15, 10, 22]);",
        "assert_eq!(Tensor::einsum(\"ii\", &[&a])?.item::<i32>()?, 5);",
    )]
    #[track_caller]
    pub fn einsum(equation: &str, operands: &[impl AsRef<Tensor>]) -> Result<Tensor> {
        let operands: Vec<&Tensor> = operands.iter().map(AsRef::as_ref).collect();
        op("einsum", &operands[..], || {
            contract(equation, &operands).map_err(|error| error.context(format!("{equation:?}")))
        })
    }
}

/// `ellipsis_rank` is given the number of letters.
fn parse(term: &str, ellipsis_rank: impl FnOnce(usize) -> usize) -> Result<Vec<Label>> {
    let (before, after) = term.split_once("...").unwrap_or((term, ""));
    if let Some(stray) = before.chars().chain(after.chars()).find(|letter| !letter.is_ascii_alphabetic()) {
        bail!(InvalidArgument, "{stray:?} is no label");
    }
    let hidden = if term.contains("...") { ellipsis_rank(before.len() + after.len()) } else { 0 };
    let hidden = (0..hidden).rev().map(|from_right| Label::Ellipsis(std::cmp::Reverse(from_right)));
    Ok(before.chars().map(Label::Letter).chain(hidden).chain(after.chars().map(Label::Letter)).collect())
}

fn output_labels(term: Option<&str>, inputs: &[Vec<Label>]) -> Result<Vec<Label>> {
    let mut all = inputs.concat();
    all.sort_unstable();
    let groups = || all.chunk_by(PartialEq::eq);
    let is_hidden = |group: &&[Label]| matches!(group[0], Label::Ellipsis(_));
    let Some(term) = term else {
        return Ok(groups().filter(|group| is_hidden(group) || group.len() == 1).map(|group| group[0]).collect());
    };
    let labels = parse(term, |_| groups().filter(is_hidden).count())?;
    for (position, label) in labels.iter().enumerate() {
        let valid = all.contains(label) && !labels[..position].contains(label);
        ensure!(valid, InvalidArgument, "each label of the output must be in an operand, and in the output once");
    }
    Ok(labels)
}

fn contract(equation: &str, operands: &[&Tensor]) -> Result<Tensor> {
    let equation = equation.replace(' ', "");
    let (terms, output) = equation.split_once("->").map_or((&*equation, None), |(terms, output)| (terms, Some(output)));
    let count = terms.split(',').count();
    ensure!(count == operands.len(), InvalidArgument, "there are {count} terms for {} operands", operands.len());
    let mut inputs = Vec::new();
    for (term, operand) in terms.split(',').zip(operands) {
        inputs.push(parse(term, |letters| operand.rank().saturating_sub(letters))?);
        ensure!(
            inputs[inputs.len() - 1].len() == operand.rank(),
            Shape,
            "{term:?} does not fit shape {}",
            operand.shape()
        );
    }
    let output = output_labels(output, &inputs)?;

    let operands = operands.iter().map(|operand| lowered(operand)).collect::<Result<Vec<_>>>()?;
    let dtype = operands.iter().try_fold(operands[0].dtype(), |dtype, operand| dtype.promote(operand.dtype()))?;
    // Halves are widened unless one product does all the adding.
    let is_summed_alone =
        |label: &Label| !output.contains(label) && !inputs.iter().all(|labels| labels.contains(label));
    let working = if count == 2 && !inputs.iter().flatten().any(is_summed_alone) { dtype } else { dtype.widened() };
    let labelled = |position: usize| Labelled::new(operands[position].cast(working)?, &inputs[position]);
    let mut result = labelled(0)?;
    for position in 1..count {
        result = result.times(labelled(position)?, &[&output[..], &inputs[position + 1..].concat()].concat())?;
    }
    let result = result.summed_except(|label| output.contains(label))?;
    result.tensor.permuted(result.dims_of(&output)).cast(dtype)
}

impl Labelled {
    /// Takes the diagonal wherever a label repeats.
    fn new(mut tensor: Tensor, labels: &[Label]) -> Result<Labelled> {
        let mut labels = labels.to_vec();
        let repeat = |labels: &[Label]| {
            (0..labels.len()).find_map(|b| Some((labels[..b].iter().position(|a| *a == labels[b])?, b)))
        };
        while let Some((first, second)) = repeat(&labels) {
            ensure!(tensor.dims()[first] == tensor.dims()[second], Shape, "a repeated label has two sizes");
            tensor = tensor.diagonal(0, first, second)?;
            labels.remove(second);
            labels[first..].rotate_left(1);
        }
        Ok(Labelled { tensor, labels })
    }

    fn dims_of(&self, labels: &[Label]) -> PerDim {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn sizes_of(&self, labels: &[Label]) -> Vec<usize> {
        self.dims_of(labels).iter().map(|&dim| self.tensor.dims()[dim]).collect()
    }

    fn summed_except(self, stays: impl Fn(&Label) -> bool) -> Result<Labelled> {
        let (labels, summed): (Vec<_>, Vec<_>) = self.labels.iter().partition(|label| stays(label));
        if summed.is_empty() {
            return Ok(self);
        }
        Ok(Labelled { tensor: self.tensor.sum(&self.dims_of(&summed)[..])?.cast(self.tensor.dtype())?, labels })
    }

    /// The product, summed over the labels that are not `needed` later.
    fn times(self, other: Labelled, needed: &[Label]) -> Result<Labelled> {
        let left = self.summed_except(|label| needed.contains(label) || other.labels.contains(label))?;
        let right = other.summed_except(|label| needed.contains(label) || left.labels.contains(label))?;
        let (shared, rows): (Vec<_>, Vec<_>) = left.labels.iter().partition(|label| right.labels.contains(label));
        let (batch, inner): (Vec<_>, Vec<_>) = shared.iter().partition(|label| needed.contains(label));
        let columns: Vec<_> = right.labels.iter().copied().filter(|label| !shared.contains(label)).collect();

        let common = |labels: &[Label]| crate::Shape::from(left.sizes_of(labels)).broadcast(&right.sizes_of(labels));
        let (batch_sizes, inner_sizes) = (common(&batch)?, common(&inner)?);
        let (row_sizes, column_sizes) = (left.sizes_of(&rows), right.sizes_of(&columns));
        let matrices = |side: &Labelled, labels: [&[Label]; 3], sizes: [&[usize]; 3]| {
            let ordered = side.tensor.permuted(side.dims_of(&labels.concat())).expanded(&sizes.concat())?;
            ordered.reshaped(&sizes.map(|sizes| sizes.iter().product()))
        };
        let left = matrices(&left, [&batch, &rows, &inner], [&batch_sizes, &row_sizes, &inner_sizes])?;
        let right = matrices(&right, [&batch, &inner, &columns], [&batch_sizes, &inner_sizes, &column_sizes])?;
        let product = if inner.is_empty() { left.mul(&right)? } else { without_autocast(|| left.matmul(&right))? };
        let tensor = product.reshaped(&[&batch_sizes[..], &row_sizes, &column_sizes].concat())?;
        Ok(Labelled { tensor, labels: [batch, rows, columns].concat() })
    }
}
