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

/// Maps `items` on all cores. The largest start first, since the last to finish decides the time.
pub(crate) fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    size: impl Fn(&T) -> u64,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    if items.len() < 2 {
        return items.iter().map(work).collect();
    }
    let mut order: Vec<_> = (0..items.len()).collect();
    order.sort_by_cached_key(|&index| std::cmp::Reverse(size(&items[index])));
    let done = order.into_iter().par_bridge();
    let mut done: Vec<_> = done.map(|index| (index, work(&items[index]))).collect();
    done.sort_unstable_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, result)| result).collect()
}

/// Runs `work` on a new thread, and `meanwhile` on this one.
pub(crate) fn beside<T: Send, U>(
    work: impl FnOnce() -> T + Send,
    meanwhile: impl FnOnce() -> U,
) -> (T, U) {
    // Every thread of rayon's pool may be waiting here, and then none would be left for what `work` gives that pool.
    #[cfg(feature = "archives")]
    let work = {
        let own_pool = rayon::current_thread_index().map(|_| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build();
            pool.expect("the system starts a thread")
        });
        || match own_pool {
            Some(pool) => pool.install(work),
            None => work(),
        }
    };
    std::thread::scope(|scope| {
        let (worker, own) = (scope.spawn(work), meanwhile());
        let joined = worker.join();
        (
            joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            own,
        )
    })
}
