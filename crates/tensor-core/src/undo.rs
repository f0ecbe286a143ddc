//! Taking back what a forward pass has changed, if it then fails.

use std::cell::RefCell;

use crate::Result;

type Change = Box<dyn FnOnce()>;

thread_local! {
    /// While there is an [`Undo`], what takes back each change, the oldest first.
    static CHANGES: RefCell<Option<Vec<Change>>> = const { RefCell::new(None) };
}

/// Unless it is told to [`keep`](Undo::keep) them, puts back the random streams that were drawn from and the cells that
/// were set since it began, so that a second try gives what the first would have. It is a guard because a closure would
/// hide the caller's line from the ops inside.
#[derive(Debug)]
pub struct Undo {
    is_outermost: bool,
    /// How many of the changes came before it, or `None` once it has kept the others.
    earlier: Option<usize>,
}

impl Undo {
    /// Starts noting changes on this thread.
    pub fn begin() -> Undo {
        CHANGES.with_borrow_mut(|changes| Undo {
            is_outermost: changes.is_none(),
            earlier: Some(changes.get_or_insert_default().len()),
        })
    }

    /// Ends it with a success.
    pub fn keep<T>(mut self, result: T) -> Result<T> {
        self.earlier = None;
        Ok(result)
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        let undone = CHANGES.with_borrow_mut(|changes| Some(changes.as_mut()?.split_off(self.earlier?)));
        undone.into_iter().flatten().rev().for_each(|undo| undo());
        if self.is_outermost {
            CHANGES.take();
        }
    }
}

/// Notes how to take back a change that has just been made.
pub fn on_failure(undo: impl FnOnce() + 'static) {
    // The list is gone if another thread-local's destructor runs a module.
    let _ = CHANGES.try_with(|list| list.borrow_mut().as_mut().map(|list| list.push(Box::new(undo))));
}
