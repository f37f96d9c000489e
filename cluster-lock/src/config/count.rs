//! Whole numbers of permits and units.

use crate::Error;

/// A number of permits or units: any integer from 0 to `u32::MAX`.
///
/// A `limit` or a `max` of 0 refuses every call.
///
/// Every integer type is accepted, so a `usize` from a settings file needs no cast. A value out
/// of range makes the call fail with [`Error::Config`]. The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a whole number",
    label = "write an integer, such as `10`"
)]
pub trait Count: Widen {}

#[diagnostic::do_not_recommend]
impl<T: Widen> Count for T {}

/// Other crates cannot name it, so they cannot implement [`Count`].
pub trait Widen {
    fn widen(&self) -> i128;
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Widen for $integer {
            fn widen(&self) -> i128 {
                i128::try_from(*self).unwrap_or(i128::MAX)
            }
        }

        impl Widen for std::num::NonZero<$integer> {
            fn widen(&self) -> i128 {
                self.get().widen()
            }
        }
    )*};
}
integers!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize);

impl<T: Widen> Widen for &T {
    fn widen(&self) -> i128 {
        T::widen(self)
    }
}

pub(crate) fn count(setting: &'static str, value: impl Count) -> Result<u32, Error> {
    let value = value.widen();
    u32::try_from(value).map_err(|_| {
        Error::config(setting, format_args!("{value} is not between 0 and {}", u32::MAX))
    })
}
