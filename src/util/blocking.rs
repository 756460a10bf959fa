//! Long work on the processor, from code that is not async.

use tokio::runtime::{Handle, RuntimeFlavor};

/// Runs `work` here, and meanwhile has another thread take over this one's other tasks.
pub fn off_async_threads<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

/// The same for each step of `work`, if it `is_heavy`.
pub async fn stepping_aside<T>(is_heavy: bool, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    let step = |context: &mut std::task::Context| {
        if is_heavy {
            off_async_threads(|| work.as_mut().poll(context))
        } else {
            work.as_mut().poll(context)
        }
    };
    std::future::poll_fn(step).await
}
