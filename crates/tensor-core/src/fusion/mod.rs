//! Automatic fusion: a large elementwise result stays a recipe until something needs its elements.
//!
//! Whatever consumes a pending result elementwise (another op, a reduction, a write) inlines its recipe, and so reads
//! the recipe's inputs instead. A result that is inlined for the second time, and that something else still refers
//! to, is stored on the way, so no element is computed more than about twice.

mod held;
mod plan;

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use plan::Plan;
use smallvec::SmallVec;

use crate::backend::{Buffer, Class, Layout, Program, ReduceOp, Site, View, ViewMut, lock};
use crate::call::{self, Call};
use crate::error::{Result, bail};
use crate::shape::check_sizes;
use crate::storage::Storage;
use crate::value::{Fresh, Value, check_supported};
use crate::{DType, Device, Shape};

/// Below this many elements the bookkeeping costs more than a pass over cached memory.
const MIN_ELEMENTS: usize = 4096;
const MAX_INSTRUCTIONS: usize = 64;
/// Inputs and outputs together: the fewest buffers that any GPU lets a kernel have.
const MAX_OPERANDS: usize = 8;

/// The number of elements from which a result is deferred. An error is kept as its message, to be given at every op.
static DEFERRED_FROM: LazyLock<Result<usize, String>> = LazyLock::new(|| {
    if std::env::var_os("TENSOR_FUSION").is_some_and(|value| value == "0") {
        return Ok(usize::MAX);
    }
    let Some(value) = std::env::var_os("TENSOR_FUSION_FROM").filter(|value| !value.is_empty()) else {
        return Ok(MIN_ELEMENTS);
    };
    let from = value.to_str().and_then(|text| text.parse().ok()).filter(|&from| from > 0);
    from.ok_or_else(|| format!("TENSOR_FUSION_FROM must be a positive number of elements, not {value:?}"))
});

thread_local! {
    static SUSPENDED: Cell<bool> = const { Cell::new(false) };
    static DEFERS_SMALL: Cell<bool> = const { Cell::new(false) };
}

/// Runs `body` with every op on this thread computed at once, as `TENSOR_FUSION=0` does for the whole process.
pub fn without_fusion<T>(body: impl FnOnce() -> T) -> T {
    crate::scope::with_cell(&SUSPENDED, true, body)
}

/// Runs `body` with its elementwise ops fused however small their results are. Otherwise only results of some thousand
/// elements are. It saves launches, which are most of what a small op costs on a GPU. On the CPU it changes no bit. It
/// holds on this thread, and `TENSOR_FUSION=0` overrules it.
#[doc = example!(
    "let x = Tensor::new([1.0f32, -2.0], &cpu)?;",
    "let y = tensor_core::fused(|| x.relu()?.mul(&x))?;",
    "assert_eq!(y.to_vec::<f32>()?, [1.0, 0.0]);",
)]
pub fn fused<T>(body: impl FnOnce() -> T) -> T {
    crate::scope::with_cell(&DEFERS_SMALL, true, body)
}

/// Whether a result of this many elements is neither empty nor large enough to be deferred.
#[inline]
pub(crate) fn is_small(numel: usize) -> bool {
    DEFERRED_FROM.as_ref().is_ok_and(|&from| (1..from.min(MIN_ELEMENTS)).contains(&numel)) && !DEFERS_SMALL.get()
}

/// The state of a storage whose elements were not computed at the call.
pub(crate) struct Deferred {
    pub result: OnceLock<Box<dyn Buffer>>,
    /// Dropped once there is a result, which frees the inputs.
    recipe: Mutex<Option<Arc<Recipe>>>,
    /// Held by a thread that may have spent the recipe and not yet stored the result.
    evaluating: Mutex<()>,
    inlined_before: AtomicBool,
}

struct Recipe {
    program: Program,
    /// Broadcast to `shape`.
    inputs: SmallVec<[Value; 2]>,
    shape: Shape,
    dtype: DType,
    site: Site,
    backward: bool,
    /// An upper bound on the program with everything inlined.
    extent: Extent,
}

#[derive(Clone, Copy)]
struct Extent {
    instructions: usize,
    operands: usize,
}

impl Extent {
    fn fits(self) -> bool {
        self.instructions <= MAX_INSTRUCTIONS && self.operands <= MAX_OPERANDS
    }
}

impl Storage {
    fn recipe(&self) -> Option<Arc<Recipe>> {
        lock(&self.pending()?.recipe).clone()
    }

    /// Another thread may have been quicker, with the same bits.
    fn fulfil(&self, buffer: Box<dyn Buffer>, counted: bool) {
        let (bytes, tally) = (buffer.byte_len(), self.device.tally());
        if !counted {
            tally.allocated(bytes);
        }
        match self.pending().filter(|deferred| deferred.result.set(buffer).is_ok()) {
            Some(deferred) => *lock(&deferred.recipe) = None,
            None => tally.freed(bytes),
        }
    }
}

impl Value {
    /// Its recipe, if a program of `class` can compute it in passing with the bits that it would load.
    fn inlinable(&self, class: Class) -> Option<Arc<Recipe>> {
        self.storage.recipe().filter(|recipe| {
            recipe.program.class == class
                && (recipe.dtype == DType::Bool || recipe.dtype.is_float() == class.is_float())
                && recipe.shape == *self.layout.shape()
                && self.layout.is_contiguous()
        })
    }
}

/// Also decodes those that are quantized.
pub(crate) fn broadcast(inputs: &[&Value], dims: &[usize]) -> Result<SmallVec<[Value; 2]>> {
    inputs.iter().try_for_each(|input| input.dtype.check_real())?;
    let spread = |input: Value| Ok(Value { layout: input.layout.broadcast_to(dims)?, ..input });
    inputs.iter().map(|input| spread(input.decoded()?)).collect()
}

/// The one result of `program` on inputs that broadcast to `dims`, deferred if that may pay.
#[inline]
pub(crate) fn map(program: Program, inputs: &[&Value], dims: &Shape, dtype: DType, device: &Device) -> Result<Value> {
    let deferred_from = match &*DEFERRED_FROM {
        Ok(from) if *from < usize::MAX && DEFERS_SMALL.get() => 1,
        Ok(from) => *from,
        Err(message) => bail!(InvalidArgument, "{message}"),
    };
    if dims.numel() >= deferred_from
        && !SUSPENDED.get()
        && !program.can_fail()
        && !inputs.iter().any(|input| input.is_encoded())
    {
        check_sizes(dims)?;
        check_supported(dtype, device).and(dtype.check_real())?;
        let inputs = broadcast(inputs, dims)?;
        for input in inputs.iter().filter(|input| input.inlinable(program.class).is_none()) {
            // Now rather than later, so that evaluation never recurses beyond one region.
            input.storage.buffer()?;
        }
        if held::may_keep_alive(&inputs, dims.numel() * dtype.size()) {
            return defer(program, inputs, dims, dtype, device);
        }
    }
    let mut output = Fresh::new(dims, dtype, device)?;
    map_into(&program, inputs, &mut [output.view_mut()], device)?;
    Ok(output.into_value())
}

fn defer(program: Program, inputs: SmallVec<[Value; 2]>, dims: &Shape, dtype: DType, device: &Device) -> Result<Value> {
    let mut extent = Extent { instructions: program.instructions.len(), operands: inputs.len() + 1 };
    for recipe in inputs.iter().filter_map(|input| input.inlinable(program.class)) {
        extent.instructions += recipe.extent.instructions;
        extent.operands += recipe.extent.operands.saturating_sub(2);
    }
    if !extent.fits() {
        extent = Plan::fitted(&program, &inputs, false)?.extent();
    }
    let (site, backward) = (Site::current(), call::is_backward());
    let recipe = Recipe { program, inputs, shape: dims.clone(), dtype, site, backward, extent };
    let deferred = Deferred {
        result: OnceLock::new(),
        recipe: Mutex::new(Some(Arc::new(recipe))),
        evaluating: Mutex::new(()),
        inlined_before: AtomicBool::new(false),
    };
    Ok(Value { storage: Storage::deferred(deferred, device), layout: Layout::contiguous(dims), dtype })
}

/// Runs `program` now, on inputs that broadcast to the shape of the outputs.
#[inline]
pub(crate) fn map_into(
    program: &Program,
    inputs: &[&Value],
    outputs: &mut [ViewMut<'_>],
    device: &Device,
) -> Result<()> {
    let dims = outputs[0].dims();
    if dims.contains(&0) {
        return Ok(());
    }
    if inputs.iter().all(|input| input.storage.ready().is_some() && input.layout.dims() == dims) {
        let mut views = SmallVec::<[View<'_>; 4]>::new();
        for input in inputs {
            views.push(input.view()?);
        }
        return device.launch("map", |backend| backend.map(program, &views, outputs));
    }
    Plan::fitted(program, &broadcast(inputs, dims)?, true)?.map(outputs, device)
}

/// Reduces `input`, computing it in `class` on the way if it is pending.
pub(crate) fn reduce(op: ReduceOp, input: &Value, class: Class, dims: u64, output: ViewMut<'_>) -> Result<()> {
    input.dtype.check_real()?;
    if input.is_encoded() {
        return reduce(op, &input.decoded()?, class, dims, output);
    }
    Plan::fitted_for_reduction(input, class)?.reduce(op, dims, output, input.device())
}

/// Computes and stores a pending result.
pub(crate) fn evaluate(storage: &Arc<Storage>) -> Result<()> {
    let Some(deferred) = storage.pending() else { return Ok(()) };
    let _evaluating = lock(&deferred.evaluating);
    let Some(recipe) = storage.recipe() else {
        if storage.ready().is_none() {
            bail!(Device, "the elements were lost when the device failed to compute them");
        }
        return Ok(());
    };
    let (site, device) = (recipe.site, &storage.device);
    let _call = Call::resume(site, recipe.backward);
    let run = || {
        let mut plan = Plan::fitted(&recipe.program, &recipe.inputs, true)?;
        let (mut output, fits) = (Fresh::new(&recipe.shape, recipe.dtype, device)?, plan.extent().fits());
        plan.prepare(device)?;
        let (dtype, mut donated) = (recipe.dtype, None);
        // Only a device's failure can stop such a launch, so the recipe can go, and with it perhaps an input's last use.
        if fits {
            drop(recipe);
            *lock(&deferred.recipe) = None;
            donated = plan.take_spent_input(dtype, output.buffer.byte_len()).map(|buffer| output.buffer = buffer);
        }
        let launched = plan.map(&mut [output.view_mut()], device);
        match (&launched, donated) {
            (Ok(()), _) => storage.fulfil(output.buffer, donated.is_some()),
            (Err(_), Some(())) => device.tally().freed(output.buffer.byte_len()),
            (Err(_), None) => {}
        }
        launched
    };
    run().map_err(|error| site.blame(error))
}

/// Computes all of `values`, in shared passes where they have one shape. Gradients often share most of their work.
pub(crate) fn evaluate_together(values: &[&Value]) -> Result<()> {
    let pending: Vec<_> = values.iter().copied().filter(|value| value.storage.pending().is_some()).collect();
    for (position, value) in pending.iter().enumerate() {
        let neighbours = &pending[position..pending.len().min(position + MAX_OPERANDS / 2)];
        if let Some(recipe) = value.storage.recipe()
            && let Some(plan) = (2..=neighbours.len()).rev().find_map(|count| Plan::joint(&neighbours[..count]))
        {
            let _call = Call::resume(recipe.site, recipe.backward);
            plan.map(&mut [], value.device()).map_err(|error| recipe.site.blame(error))?;
        }
        value.storage.buffer()?;
    }
    Ok(())
}
