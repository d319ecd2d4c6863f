//! An axum server whose callsites, and tower-http's, are switched on while it runs:
//!
//! ```sh
//! target/release/examples/server &        # prints its address
//! curl http://ADDRESS/items/7
//! ustctl list-markers $!
//! ustctl tail -p $! -e 'tower_http.*/*' -e 'server/*'
//! ```

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use tokio::net::TcpListener;
use tower_http::trace::TraceLayer;
use tracing::{Instrument, debug, debug_span, info};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::prelude::*;

fn main() -> std::io::Result<()> {
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(false);
    ust_tracing::init(tracing_subscriber::registry().with(log).with(EnvFilter::new("info")));
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(4)
        .enable_io()
        .build()?
        .block_on(serve())
}

async fn serve() -> std::io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    info!("listening");
    println!("{}", listener.local_addr()?);
    let routes = Router::new().route("/items/{id}", get(item)).layer(TraceLayer::new_for_http());
    axum::serve(listener, routes).await
}

async fn item(Path(id): Path<u64>) -> String {
    let price = tokio::spawn(look_up(id).instrument(debug_span!("look_up", id))).await;
    debug!(name: "priced", id);
    format!("{}\n", price.unwrap_or_default())
}

async fn look_up(id: u64) -> u64 {
    tokio::task::yield_now().await;
    debug!(name: "row", id, cached = id.is_multiple_of(2));
    id.wrapping_mul(3)
}
