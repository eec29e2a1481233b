//! A value that many threads read, and that is now and then replaced whole.

use std::sync::{Arc, Mutex};

use crate::lock;

pub struct Current<T>(Mutex<Arc<T>>);

impl<T> Current<T> {
    pub fn new(value: T) -> Self {
        Self(Mutex::new(Arc::new(value)))
    }

    /// It stays as it is for as long as the caller keeps it.
    pub fn get(&self) -> Arc<T> {
        Arc::clone(&lock(&self.0))
    }

    pub fn set(&self, value: T) {
        *lock(&self.0) = Arc::new(value);
    }
}
