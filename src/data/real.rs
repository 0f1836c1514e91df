//! The floating-point types that rows are read as.

/// Sums of larger values, or of their squares in f64, could overflow.
pub const MAX_MAGNITUDE: f64 = 1e30;

/// `f32` or `f64`.
pub trait Real: bytemuck::Pod + Into<f64> + Send + Sync {
    /// Rounds to this type.
    fn narrow(value: f64) -> Self;
    /// Whether none is NaN or beyond ±1e30.
    fn are_in_range(values: &[Self]) -> bool;
}

macro_rules! real {
    ($float:ty, $bits:ty) => {
        impl Real for $float {
            #[inline(always)]
            fn narrow(value: f64) -> Self {
                value as $float
            }
            #[inline(always)]
            fn are_in_range(values: &[Self]) -> bool {
                // Magnitudes have the order of their bits, with NaN last. So a difference is
                // negative exactly for a value out of range, and the sign survives the `|`. This
                // form has no branch, and is vectorised best.
                let limit = (MAX_MAGNITUDE as $float).to_bits() as $bits;
                let mut differences = 0;
                for value in values {
                    differences |= limit - value.abs().to_bits() as $bits;
                }
                differences >= 0
            }
        }
    };
}
real!(f32, i32);
real!(f64, i64);
