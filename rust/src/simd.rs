//! Vector instructions, chosen at run time.

/// Runs an `#[inline(always)]` closure with the widest vector instructions that the processor has.
#[inline(always)]
pub fn vectorized<R>(kernel: impl FnMut() -> R) -> R {
    // Given a closure directly, pulp calls it through a shim that a long body is not inlined into.
    struct Kernel<F>(F);

    impl<R, F: FnMut() -> R> pulp::WithSimd for Kernel<F> {
        type Output = R;

        #[inline(always)]
        fn with_simd<S: pulp::Simd>(mut self, _: S) -> R {
            (self.0)()
        }
    }

    pulp::Arch::new().dispatch(Kernel(kernel))
}
