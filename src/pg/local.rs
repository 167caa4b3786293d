//! State that belongs to one server process.

use std::cell::RefCell;

/// A mutable static. Unlike a `thread_local!` it has no destructor, which would run after the
/// server has shut the process's resources down.
pub struct Local<T>(RefCell<T>);

// SAFETY: a server process has one thread, and this library starts none.
unsafe impl<T> Sync for Local<T> {}

impl<T> Local<T> {
    pub const fn new(value: T) -> Self {
        Self(RefCell::new(value))
    }

    /// `access` must not reach this value again, as it could through a server callback.
    pub fn with<R>(&self, access: impl FnOnce(&mut T) -> R) -> R {
        access(&mut self.0.borrow_mut())
    }

    pub fn replace(&self, value: T) -> T {
        self.0.replace(value)
    }

    pub fn get(&self) -> T
    where
        T: Clone,
    {
        self.0.borrow().clone()
    }

    pub fn take(&self) -> T
    where
        T: Default,
    {
        self.0.take()
    }
}
