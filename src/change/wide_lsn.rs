//! SQL Server's log sequence numbers, which have ten bytes.

/// That of a commit is its `cscn$` and two zero bytes, so others lie between any two.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct WideLsn(u128);

const LENGTH: usize = 10;
const SPARE_BITS: u32 = 16;

impl WideLsn {
    pub const ZERO: Self = Self(0);

    pub fn of_commit(cscn: i64) -> Self {
        Self((cscn as u128) << SPARE_BITS)
    }

    /// A `__$seqval`.
    pub fn of_change(rsid: i64) -> Self {
        Self(rsid as u128)
    }

    /// Pads a short value on the right, as `binary(10)` does. `None` for a long one.
    #[inline]
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let mut all = [0; size_of::<u128>()];
        all[size_of::<u128>() - LENGTH..].get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(Self(u128::from_be_bytes(all)))
    }

    #[inline]
    pub fn bytes(self) -> [u8; LENGTH] {
        let all = self.0.to_be_bytes();
        std::array::from_fn(|index| all[all.len() - LENGTH + index])
    }

    /// The last `cscn$` that is not after it.
    pub fn cscn(self) -> i64 {
        i64::try_from(self.0 >> SPARE_BITS).unwrap_or(i64::MAX)
    }

    pub fn rsid(self) -> i64 {
        self.0 as i64
    }

    pub fn checked_add(self, step: i128) -> Option<Self> {
        self.0.checked_add_signed(step).filter(|sum| sum >> (8 * LENGTH) == 0).map(Self)
    }
}

/// As a `bytea` is written.
impl std::fmt::Display for WideLsn {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "\\x{:020x}", self.0)
    }
}
