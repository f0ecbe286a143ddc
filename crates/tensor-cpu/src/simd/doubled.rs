//! A stand-in for AVX-512 on processors without it, for tests: the same lanes and tile shapes, on pairs of AVX2 vectors.
//!
//! `--cfg doubled_avx2` puts it in the place of the module `avx512`.

use half::{bf16, f16};

use super::avx2::Avx2;
use super::{Halves, Pair, Simd};

pub(crate) struct Avx512;

impl Simd for Avx512 {
    type F32 = Pair<<Avx2 as Simd>::F32>;
    type F64 = Pair<<Avx2 as Simd>::F64>;

    const REGISTERS: usize = 32;
    const FUSED: bool = true;

    #[inline(always)]
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R {
        Avx2::vectorize(kernel)
    }
}

impl<V: Halves> Halves for Pair<V> {
    intrinsics! {
        fn load_f16(source: &[f16]) -> Self { Pair(V::load_f16(source), V::load_f16(&source[V::LANES..])) }
        fn store_f16(self, target: &mut [f16]) {
            self.0.store_f16(target);
            self.1.store_f16(&mut target[V::LANES..]);
        }
        fn load_bf16(source: &[bf16]) -> Self { Pair(V::load_bf16(source), V::load_bf16(&source[V::LANES..])) }
        fn store_truncated_bf16(self, target: &mut [bf16]) {
            self.0.store_truncated_bf16(target);
            self.1.store_truncated_bf16(&mut target[V::LANES..]);
        }
    }
}
