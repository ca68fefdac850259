//! rayon's methods. A build script reads a few small files, so there they run on one thread and spare six crates.

#[cfg(feature = "archives")]
pub(crate) use rayon::prelude::*;

#[cfg(not(feature = "archives"))]
pub(crate) trait OneThread: Iterator + Sized {
    fn par_bridge(self) -> Self {
        self
    }

    fn with_min_len(self, _: usize) -> Self {
        self
    }

    fn with_max_len(self, _: usize) -> Self {
        self
    }
}

#[cfg(not(feature = "archives"))]
impl<I: Iterator> OneThread for I {}

#[cfg(not(feature = "archives"))]
pub(crate) trait OneThreadSlice<T>: AsMut<[T]> {
    fn par_iter_mut(&mut self) -> std::slice::IterMut<'_, T> {
        self.as_mut().iter_mut()
    }
}

#[cfg(not(feature = "archives"))]
impl<T> OneThreadSlice<T> for [T] {}
