//! The signals that ask a command to stop.

/// Ctrl-C, SIGTERM and a terminal that closes, caught from the moment that this is made.
pub struct Signals {
    #[cfg(unix)]
    caught: Vec<tokio::signal::unix::Signal>,
}

#[cfg(unix)]
impl Signals {
    pub fn new() -> Self {
        use std::io::IsTerminal;
        use tokio::signal::unix::{SignalKind, signal};
        // SIGHUP is caught only on a terminal, as catching it under `nohup` would undo `nohup`.
        let hangup = std::io::stderr().is_terminal().then(SignalKind::hangup);
        Self {
            caught: [SignalKind::interrupt(), SignalKind::terminate()]
                .into_iter()
                .chain(hangup)
                .filter_map(|kind| signal(kind).ok())
                .collect(),
        }
    }

    pub async fn next(&mut self) {
        use std::task::Poll;
        std::future::poll_fn(|waker| {
            if self.caught.iter_mut().any(|signal| signal.poll_recv(waker).is_ready()) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await
    }
}

#[cfg(not(unix))]
impl Signals {
    pub fn new() -> Self {
        Self {}
    }

    pub async fn next(&mut self) {
        if tokio::signal::ctrl_c().await.is_err() {
            std::future::pending().await
        }
    }
}
