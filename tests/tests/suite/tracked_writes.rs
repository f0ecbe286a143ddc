//! A loop of writes into a tracked tensor has the values and derivatives of the same loop on separate rows.

use tensor_core::autograd::Backward;
use tensor_core::{DType, Result, Rng, Tensor, s};

use crate::device;
use crate::expect::{assert_within, elements};

const ROWS: usize = 12;

/// The output, its gradients, and the gradients of those.
fn derivatives(output: &Tensor, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let loss = output.square()?.sum(..)?;
    let plain = Backward::new(&loss).with_retain_graph(true).grad(inputs)?;
    let first = Backward::new(&loss).with_create_graph(true).grad(inputs)?;
    let second = Backward::new(&first[0].square()?.sum(..)?.add(first[1].sin()?.sum(..)?)?).grad(inputs)?;
    Ok([vec![output.clone()], plain, first, second].concat())
}

#[test]
fn every_kind_of_write_in_a_loop() -> Result<()> {
    type Write = fn(&mut Tensor, usize, &Tensor) -> Result<()>;
    type Combine = fn(&Tensor, &Tensor) -> Result<Tensor>;
    fn at(row: usize, like: &Tensor) -> Result<Tensor> {
        Tensor::new([row as i64], like.device())
    }
    let cases: [(Write, Combine); 6] = [
        (|x, i, new| x.set(i, new), |_, new| Ok(new.clone())),
        (|x, i, new| x.slice_mut(s![i])?.mul_(new), |old, new| old.mul(new)),
        (|x, i, new| x.slice_mut(s![i])?.sub_(new.sum(..)?), |old, new| old.sub(new.sum(..)?)),
        (|x, i, new| x.index_copy_(0, &at(i, new)?, &new.unsqueeze(0)?), |_, new| Ok(new.clone())),
        (|x, i, new| x.index_add_(0, &at(i, new)?, &new.unsqueeze(0)?), |old, new| old.add(new)),
        (|x, i, new| x.set(i, new).and_then(|()| x.set([i, 0], 0.5)), |_, new| new.narrow(0, 1, 2)?.pad([1, 0], 0.5)),
    ];
    let device = device();
    let inputs = [[3, ROWS], [3, 3]].map(|dims| Rng::new(1).uniform(dims, DType::F32, &device).unwrap());
    let inputs = inputs.map(|input| input.requires_grad().unwrap());
    let (start, weight) = (inputs[0].t()?, &inputs[1]);
    for (write, combine) in cases {
        let (mut written, mut rows) = (start.clone(), start.unbind(0)?);
        for i in (1..ROWS).chain(3..6) {
            // The product saves the view that it reads.
            let last = written.get(i - 1)?;
            write(&mut written, i, &last.matmul(weight)?.cos()?)?;
            rows[i] = combine(&rows[i], &rows[i - 1].matmul(weight)?.cos()?)?;
        }
        for (got, want) in derivatives(&written, &inputs)?.iter().zip(derivatives(&Tensor::stack(&rows, 0)?, &inputs)?)
        {
            assert_within(got, &elements(&want), 1e-4);
        }
    }
    assert_eq!(elements(&start), elements(&inputs[0].t()?));
    Ok(())
}

#[test]
fn views_taken_between_writes_keep_their_values() -> Result<()> {
    let (mut x, mut views) = (Tensor::zeros([ROWS, 2], DType::I32, &device())?, Vec::new());
    for turn in 0..5 * ROWS {
        views.push((x.get(turn % ROWS)?, turn / ROWS));
        x.slice_mut(s![turn % ROWS])?.add_(1)?;
    }
    assert!(views.iter().all(|(view, writes)| elements(view) == [*writes as f64; 2]));
    assert_eq!(elements(&x), [5.0; 2 * ROWS]);
    Ok(())
}
