//! Hot loops, compiled a second time for processors with wide vectors.

/// Runs `work` with AVX2 and the bit-counting instructions, if the processor has them.
///
/// Only code that is inlined here gains, so mark `work` and what it calls
/// `#[inline(always)]`. The result is the same either way.
#[inline(always)]
pub(crate) fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    {
        use std::sync::LazyLock;

        #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }

        static HAS_AVX2: LazyLock<bool> = LazyLock::new(|| {
            is_x86_feature_detected!("avx2")
                && is_x86_feature_detected!("bmi1")
                && is_x86_feature_detected!("bmi2")
                && is_x86_feature_detected!("lzcnt")
                && is_x86_feature_detected!("popcnt")
        });
        if *HAS_AVX2 {
            // SAFETY: the processor has each feature that the function is compiled for.
            #[allow(unsafe_code)]
            return unsafe { with_avx2(work) };
        }
    }
    work()
}
