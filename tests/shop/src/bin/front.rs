use axum::extract::{MatchedPath, Path, Request, State};
use axum::{Router, http::StatusCode, middleware::Next, response::Response, routing::get};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;
use tracing::Instrument;
use ust::{trace_mark, trace_span};
use uuid::Uuid;

struct App {
    cache: Mutex<HashMap<u32, Arc<str>>>,
    redis: redis::aio::MultiplexedConnection,
    http: Client<HttpConnector, Empty<Bytes>>,
    served: AtomicU64,
    janitor: mpsc::Sender<()>,
    report: tokio::sync::Notify,
}
type Shared = State<Arc<App>>;

async fn observe(State(app): Shared, mut request: Request, next: Next) -> Response {
    let request_id = Uuid::new_v4();
    let span = tracing::info_span!(target: "http", "request", %request_id,
        route = request.extensions().get::<MatchedPath>().map(|p| p.as_str()),
        path = request.uri().path(), status = tracing::field::Empty);
    request.extensions_mut().insert(request_id);
    if app.served.fetch_add(1, Relaxed) % 500 == 499 {
        app.janitor.send(()).unwrap();
        app.report.notify_one();
    }
    async move {
        tracing::trace!(headers = ?request.headers(), "incoming");
        let mut response = next.run(request).await;
        tracing::Span::current().record("status", response.status().as_u16());
        response.headers_mut().insert("x-request-id", request_id.to_string().parse().unwrap());
        response
    }
    .instrument(span)
    .await
}

#[ust::instrument(cache, get, fields(id))]
fn cached_name(app: &App, id: u32) -> Arc<str> {
    let mut cache = app.cache.lock().unwrap();
    trace_mark!(cache, lookup, hit = cache.contains_key(&id));
    cache.entry(id).or_insert_with(|| format!("item {id}").into()).clone()
}

#[tracing::instrument(target = "redis", skip(app))]
async fn stock(app: &App, id: u32) -> Option<u32> {
    let mut pipe = redis::pipe();
    if id == 271 && shop::cause("d") {
        pipe.cmd("DEBUG").arg("SLEEP").arg("0.03").ignore();
    }
    let reply = pipe.get(format!("stock:{id}")).query_async(&mut app.redis.clone()).await;
    let (count,): (Option<u32>,) = reply.unwrap();
    count
}

#[ust::instrument(backend, call, fields(id))]
async fn fetch_price(app: &App, id: u32, request_id: Uuid) -> Result<u32, StatusCode> {
    let request =
        axum::http::Request::get(format!("http://127.0.0.1:{}/price/{id}", shop::port() + 1))
            .header("x-request-id", request_id.to_string())
            .header("traceparent", ust::traceparent().map(|it| it.to_string()).unwrap_or_default())
            .body(Empty::new())
            .unwrap();
    let response = app.http.request(request).await.map_err(|_| StatusCode::BAD_GATEWAY)?;
    let body = response.collect().await.map_err(|_| StatusCode::BAD_GATEWAY)?.to_bytes();
    String::from_utf8_lossy(&body).parse().map_err(|_| StatusCode::BAD_GATEWAY)
}

async fn item(
    State(app): Shared,
    Path(id): Path<u32>,
    request: Request,
) -> Result<String, StatusCode> {
    let request_id = *request.extensions().get::<Uuid>().unwrap();
    let name = cached_name(&app, id);
    let count = stock(&app, id).await;
    let price = fetch_price(&app, id, request_id).await?;
    shop::audit::append(id);
    let parent = tracing::Span::current();
    let page = tokio::task::spawn_blocking(move || {
        let _parent = parent.enter();
        let _span = trace_span!(page, render, id);
        format!("{name} {count:?} {price} {}\n", shop::thumbs::decode(id))
    });
    page.await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

async fn cart(State(app): Shared, Path(id): Path<u32>) -> Result<String, StatusCode> {
    let count = stock(&app, id).await;
    if id % 10 == 0 { Err(StatusCode::NOT_FOUND) } else { Ok(format!("{count:?}\n")) }
}

async fn boom() -> &'static str {
    panic!("boom")
}

async fn hang() -> StatusCode {
    let _ = tokio::time::timeout(Duration::from_millis(100), std::future::pending::<()>()).await;
    trace_mark!(app, timeout, after = Duration::from_millis(100));
    StatusCode::GATEWAY_TIMEOUT
}

/// Cause a: the lock's holder. `MARK_CULPRIT=1` gives it a span.
#[inline(never)]
fn evict_expired(app: &App) {
    let _span = (shop::env("MARK_CULPRIT", 0) == 1).then(|| trace_span!(cache, evict));
    let _cache = app.cache.lock().unwrap();
    if shop::cause("a") {
        shop::burn(30);
    }
}

/// Cause b: a task that does not yield. `MARK_CULPRIT=1` gives it a span.
#[inline(never)]
fn build_report() {
    let _span = (shop::env("MARK_CULPRIT", 0) == 1).then(|| trace_span!(report, build));
    if shop::cause("b-cpu") {
        shop::burn(30);
    }
    if shop::cause("b-sleep") {
        std::thread::sleep(Duration::from_millis(30));
    }
}

async fn serve() {
    let redis = redis::Client::open(format!("redis://127.0.0.1:{}", shop::port() + 2)).unwrap();
    let (janitor, wakeups) = mpsc::channel();
    let app = Arc::new(App {
        cache: Mutex::default(),
        redis: redis.get_multiplexed_async_connection().await.unwrap(),
        http: Client::builder(hyper_util::rt::TokioExecutor::new()).build_http(),
        served: AtomicU64::new(0),
        janitor,
        report: tokio::sync::Notify::new(),
    });
    let shared = app.clone();
    let janitor = std::thread::Builder::new().name("janitor".into());
    janitor.spawn(move || wakeups.iter().for_each(|()| evict_expired(&shared))).unwrap();
    let shared = app.clone();
    tokio::spawn(async move {
        loop {
            shared.report.notified().await;
            build_report();
        }
    });
    let router = Router::new()
        .route("/item/{id}", get(item))
        .route("/cart/{id}", get(cart))
        .route("/boom", get(boom))
        .route("/hang", get(hang))
        .layer(axum::middleware::from_fn_with_state(app.clone(), observe))
        .with_state(app);
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", shop::port())).await.unwrap();
    axum::serve(listener, router).await.unwrap();
}

fn main() {
    shop::init_tracing();
    let default = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |info| {
        trace_mark!(app, panic, message = %info);
        default(info)
    }));
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(shop::env("WORKERS", 2)).enable_all().build().unwrap().block_on(serve());
}
