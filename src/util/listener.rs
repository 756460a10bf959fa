//! Serves HTTP, and closes the connections of clients that say nothing or take nothing.

use axum::{Router, extract::ConnectInfo, serve::Listener};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::GracefulShutdown,
    service::TowerToHyperService,
};
use std::time::Duration;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

/// How long a client has to send a request's headers, on a new connection or an idle one.
const HEADER_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a client may leave what it was sent untaken.
#[cfg(target_os = "linux")]
const STALL_TIMEOUT_MS: u32 = 25_000;

/// Serves until `closing`, and then until the responses under way have ended.
pub async fn serve(mut listener: TcpListener, routes: Router, closing: &CancellationToken) {
    let open = GracefulShutdown::new();
    let routes = TowerToHyperService::new(routes);
    while let Some((socket, peer)) =
        closing.run_until_cancelled(Listener::accept(&mut listener)).await
    {
        let _ = socket.set_nodelay(true);
        #[cfg(target_os = "linux")]
        let _ = rustix::net::sockopt::set_tcp_user_timeout(&socket, STALL_TIMEOUT_MS);
        let routes = routes.clone();
        let service = service_fn(move |mut request: hyper::Request<_>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            routes.call(request)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .serve_connection(TokioIo::new(socket), service);
        tokio::spawn(open.watch(connection));
    }
    drop(listener);
    open.shutdown().await;
}
