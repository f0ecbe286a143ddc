//! Thread-local settings that hold for the length of a closure.

use std::cell::Cell;
use std::thread::LocalKey;

/// Runs `body` with `key` set to `value`, and restores it even on a panic.
#[inline]
pub(crate) fn with_cell<V: Copy, T>(key: &'static LocalKey<Cell<V>>, value: V, body: impl FnOnce() -> T) -> T {
    struct Restore<V: Copy + 'static>(&'static LocalKey<Cell<V>>, V);

    impl<V: Copy> Drop for Restore<V> {
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }

    let _restore = Restore(key, key.replace(value));
    body()
}
