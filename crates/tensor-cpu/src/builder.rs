//! The default device, and the settings of a separate one.

use std::sync::{Arc, LazyLock};

use tensor_core::backend::{bail, ensure, switch};
use tensor_core::{Device, Result};

use crate::Cpu;
use crate::memory::Pool;
use crate::simd::Isa;
use crate::threads::Threads;
use crate::topology::performance_cores;

const MOST_THREADS: usize = 1024;
const MOVE_THREADS: &str = "TENSOR_MOVE_THREADS";
const WINOGRAD: &str = "TENSOR_WINOGRAD";
const ROUND_ACTIVATIONS: &str = "TENSOR_ROUND_ACTIVATIONS";

/// The CPU: the same device on every call.
///
/// It uses a thread for each physical core, or each performance core where they differ, and the widest vectors that the processor has, unless the environment says otherwise at the
/// first call. `TENSOR_THREADS`, `TENSOR_ISA`, `TENSOR_WINOGRAD` and `TENSOR_ROUND_ACTIVATIONS` do what
/// [`Builder::with_threads`], [`Builder::with_isa`], [`Builder::with_winograd`] and
/// [`Builder::with_activation_rounding`] do. A value that they would refuse is reported on stderr, and the default
/// stands.
///
/// ```
/// assert_eq!(tensor_cpu::device(), tensor_cpu::device());
/// assert_eq!(tensor_cpu::device().name(), "cpu");
/// ```
pub fn device() -> Device {
    static DEFAULT: LazyLock<Device> = LazyLock::new(|| {
        fn or_default<T>(setting: Result<Option<T>>) -> Option<T> {
            setting.inspect_err(|error| eprintln!("warning: {error}; using the default")).ok()?
        }
        let threads = or_default(from_environment("TENSOR_THREADS", parse_threads));
        let [winograd, rounds_activations, moves_threads] =
            [WINOGRAD, ROUND_ACTIVATIONS, MOVE_THREADS].map(|name| or_default(switch(name)));
        let builder = Builder { winograd, rounds_activations, moves_threads, ..Builder::new() };
        Device::new(builder.backend(threads, or_default(from_environment("TENSOR_ISA", parse_isa))))
    });
    DEFAULT.clone()
}

/// Makes a separate CPU device, with its own threads, buffer pool and counters.
///
/// What the environment sets for [`device`] is the default here too.
///
/// ```
/// let device = tensor_cpu::Builder::new().with_threads(1).with_memory_limit(1 << 30).build()?;
/// assert_ne!(device, tensor_cpu::device());
/// assert_eq!(device.counters().allocations, 0);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    threads: Option<usize>,
    isa: Option<String>,
    pool_capacity: Option<usize>,
    memory_limit: Option<usize>,
    winograd: Option<bool>,
    composed: bool,
    rounds_activations: Option<bool>,
    moves_threads: Option<bool>,
}

impl Builder {
    /// The default settings.
    pub fn new() -> Builder {
        Builder::default()
    }

    /// How many threads an op may use, the caller's included: 1 to 1024. Results do not depend on it.
    pub fn with_threads(self, threads: usize) -> Builder {
        Builder { threads: Some(threads), ..self }
    }

    /// Uses no instruction set wider than this one of `scalar`, `simd128`, `neon`, `avx2` and `avx512`. On
    /// WebAssembly there is no `scalar`.
    pub fn with_isa(self, name: &str) -> Builder {
        Builder { isa: Some(name.into()), ..self }
    }

    /// Whether large 3x3 convolutions may use Winograd's method, as they do by default. It is two to three times as fast
    /// as direct sums, and rounds differently. Even when it is on, it is not used for masks, counts and masked kernels,
    /// nor beside an outlier or a window of zeros.
    pub fn with_winograd(self, allowed: bool) -> Builder {
        Builder { winograd: Some(allowed), ..self }
    }

    /// The most bytes that the pool keeps for reuse. Without this, the pool and the tensors together take at most one
    /// and a half times what the tensors took at their peak, plus 64 MiB.
    pub fn with_pool_capacity(self, bytes: usize) -> Builder {
        Builder { pool_capacity: Some(bytes), ..self }
    }

    /// The most bytes that the device takes from the system; an op that needs more fails with
    /// [`OutOfMemory`](tensor_core::ErrorKind::OutOfMemory). Tensors of up to 256 bytes, and those that adopt a `Vec`
    /// or a mapped file, do not count.
    pub fn with_memory_limit(self, bytes: usize) -> Builder {
        Builder { memory_limit: Some(bytes), ..self }
    }

    /// Whether a product with [quantized](tensor_core::Tensor::quantize) weights rounds its other operand to 8 bits, in
    /// blocks of 32, as it does by default and as llama.cpp does. If not, it decodes the weights and multiplies floats,
    /// which is several times slower. `TENSOR_ROUND_ACTIVATIONS=0` changes the default.
    pub fn with_activation_rounding(self, allowed: bool) -> Builder {
        Builder { rounds_activations: Some(allowed), ..self }
    }

    /// Declines every fused kernel, so that tests can compare those with core's compositions.
    #[doc(hidden)]
    pub fn without_fused_kernels(self) -> Builder {
        Builder { composed: true, ..self }
    }

    /// The device, or an error that names a bad setting or environment variable.
    pub fn build(&self) -> Result<Device> {
        let threads = match self.threads {
            Some(threads) => Some(parse_threads(&threads.to_string())?),
            None => from_environment("TENSOR_THREADS", parse_threads)?,
        };
        let isa = match &self.isa {
            Some(name) => Some(parse_isa(name)?),
            None => from_environment("TENSOR_ISA", parse_isa)?,
        };
        let moves_threads = switch(MOVE_THREADS)?;
        let or_switch = |given: Option<bool>, name| if given.is_some() { Ok(given) } else { switch(name) };
        let winograd = or_switch(self.winograd, WINOGRAD)?;
        let rounds_activations = or_switch(self.rounds_activations, ROUND_ACTIVATIONS)?;
        Ok(Device::new(Builder { winograd, rounds_activations, moves_threads, ..self.clone() }.backend(threads, isa)))
    }

    pub(crate) fn backend(&self, threads: Option<usize>, isa: Option<Isa>) -> Cpu {
        Cpu {
            threads: Threads::new(threads.unwrap_or_else(performance_cores))
                .with_moves(self.moves_threads.unwrap_or(true)),
            pool: Arc::new(Pool::new(
                self.pool_capacity.unwrap_or(usize::MAX),
                self.memory_limit.unwrap_or(usize::MAX),
            )),
            isa: isa.unwrap_or_else(Isa::best),
            rounds_activations: self.rounds_activations.unwrap_or(true),
            fused: !self.composed,
            winograd: self.winograd.unwrap_or(true),
        }
    }
}

fn from_environment<T>(variable: &str, parse: fn(&str) -> Result<T>) -> Result<Option<T>> {
    let value = std::env::var_os(variable).filter(|value| !value.is_empty());
    value.map(|value| parse(&value.to_string_lossy()).map_err(|error| error.context(variable))).transpose()
}

fn parse_threads(text: &str) -> Result<usize> {
    let threads = text.trim().parse().unwrap_or(0);
    ensure!(
        (1..=MOST_THREADS).contains(&threads),
        InvalidArgument,
        "the thread count must be a whole number from 1 to {MOST_THREADS}, not {text:?}"
    );
    Ok(threads)
}

fn parse_isa(text: &str) -> Result<Isa> {
    let Some(isa) = Isa::capped(&text.trim().to_lowercase()) else {
        bail!(InvalidArgument, "unknown instruction set {text:?}; the choices are {}", Isa::NAMES.join(", "))
    };
    Ok(isa)
}

#[cfg(test)]
mod tests {
    use super::{Builder, parse_isa, parse_threads};

    #[test]
    fn bad_settings_are_named() {
        let message = |builder: Builder| builder.build().unwrap_err().to_string();
        assert!(message(Builder::new().with_threads(0)).ends_with("from 1 to 1024, not \"0\""));
        assert!(message(Builder::new().with_isa("sse9")).starts_with("unknown instruction set \"sse9\""));
        for text in ["-1", "two", "1.5", "99999"] {
            assert!(parse_threads(text).is_err());
        }
    }

    #[test]
    fn case_and_spaces_do_not_matter() {
        assert_eq!(parse_threads(" 3 ").unwrap(), 3);
        assert_eq!(parse_isa("Avx512 ").unwrap(), crate::simd::Isa::best());
    }
}
