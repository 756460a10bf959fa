//! Long work on the processor, from code that is not async.

use tokio::runtime::{Handle, RuntimeFlavor};

/// Runs `work` here, and meanwhile has another thread take over this one's other tasks.
pub fn off_async_threads<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}
