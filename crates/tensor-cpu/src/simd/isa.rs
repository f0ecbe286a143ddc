//! Which instruction sets the processor has.

/// The instruction sets of the target's architecture, from narrowest to widest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    /// A WebAssembly module always has SIMD128, so these kernels would only make it larger.
    #[cfg(not(target_arch = "wasm32"))]
    Scalar,
    /// With FMA and F16C.
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// The subsets F, DQ, BW and VL.
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "aarch64")]
    Neon,
    #[cfg(target_arch = "wasm32")]
    Simd128,
}

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Isa(Level);

impl Isa {
    /// What [`Isa::capped`] knows, from narrowest to widest.
    pub const NAMES: &[&str] = &[
        #[cfg(not(target_arch = "wasm32"))]
        "scalar",
        "simd128",
        "neon",
        "avx2",
        "avx512",
    ];

    #[cfg(not(target_arch = "wasm32"))]
    const NARROWEST: Isa = Isa(Level::Scalar);
    #[cfg(target_arch = "wasm32")]
    const NARROWEST: Isa = Isa(Level::Simd128);

    /// All that this processor has, from narrowest to widest.
    pub fn available() -> Vec<Isa> {
        #[allow(unused_mut, reason = "other architectures have only one")]
        let mut found = vec![Isa::NARROWEST];
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            if has!("avx2") && has!("fma") && has!("f16c") {
                found.push(Isa(Level::Avx2));
                if cfg!(doubled_avx2) || (has!("avx512f") && has!("avx512dq") && has!("avx512bw") && has!("avx512vl")) {
                    found.push(Isa(Level::Avx512));
                }
            }
        }
        #[cfg(target_arch = "aarch64")]
        if std::arch::is_aarch64_feature_detected!("neon") {
            found.push(Isa(Level::Neon));
        }
        found
    }

    /// The widest that this processor has.
    pub fn best() -> Isa {
        Isa::available().pop().unwrap_or(Isa::NARROWEST)
    }

    /// The widest that this processor has and that is no wider than `name`; `None` if that is not in [`Isa::NAMES`].
    pub fn capped(name: &str) -> Option<Isa> {
        let allowed = &Isa::NAMES[..=Isa::NAMES.iter().position(|&known| known == name)?];
        Isa::available().into_iter().rfind(|isa| allowed.contains(&isa.name()))
    }

    /// Whether one instruction adds two products of `bf16` to each lane.
    #[inline]
    pub fn multiplies_pairs(self) -> bool {
        #[cfg(all(target_arch = "x86_64", not(doubled_avx2)))]
        if self.0 == Level::Avx512 {
            return std::arch::is_x86_feature_detected!("avx512bf16");
        }
        false
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(not(target_arch = "wasm32"))]
            Level::Scalar => "scalar",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => "avx2",
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => "avx512",
            #[cfg(target_arch = "aarch64")]
            Level::Neon => "neon",
            #[cfg(target_arch = "wasm32")]
            Level::Simd128 => "simd128",
        }
    }

    #[inline]
    pub fn level(self) -> Level {
        self.0
    }
}
