//! Shared parts of the shop: the planted causes, and "libraries" that have no markers.
use std::sync::LazyLock;
use tracing_subscriber::{EnvFilter, fmt, prelude::*, reload};

static CAUSES: LazyLock<Vec<String>> = LazyLock::new(|| {
    std::env::var("CAUSE").unwrap_or_default().split(',').map(String::from).collect()
});

/// Whether `CAUSE`, a comma-separated list, names this cause. See README.md.
pub fn cause(name: &str) -> bool {
    CAUSES.iter().any(|c| c == name)
}

/// A number from the environment.
pub fn env(name: &str, default: usize) -> usize {
    std::env::var(name).ok().and_then(|v| v.parse().ok()).unwrap_or(default)
}

/// The front's port; the backend has the next, and Redis the one after.
pub fn port() -> u16 {
    env("SHOP_PORT", 47810) as u16
}

/// Logging. `FILTER=global` is how most services are written; the default is how ust's docs ask.
pub fn init_tracing() {
    let filter = || EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("warn"));
    let registry = tracing_subscriber::registry();
    match std::env::var("FILTER").as_deref() {
        Ok("global") => {
            registry.with(filter()).with(fmt::layer()).with(ust_tracing::layer()).init()
        }
        Ok("reload") => {
            let (filter, _handle) = reload::Layer::new(filter());
            registry.with(fmt::layer().with_filter(filter)).with(ust_tracing::layer()).init()
        }
        _ => registry.with(fmt::layer().with_filter(filter())).with(ust_tracing::layer()).init(),
    }
}

/// Burns CPU for `ms` milliseconds.
#[inline(always)]
pub fn burn(ms: u64) {
    let start = std::time::Instant::now();
    let mut x = 1u64;
    while start.elapsed().as_millis() < ms as u128 {
        let mut i = 0;
        while i < 20_000 {
            x = std::hint::black_box(x.wrapping_mul(6364136223846793005).wrapping_add(i));
            i += 1;
        }
    }
}

/// Stands for a third-party image crate.
pub mod thumbs {
    #[inline(never)]
    pub fn decode(id: u32) -> usize {
        let size = if id == 311 && crate::cause("e-alloc") { 64 << 20 } else { 4096 };
        std::hint::black_box(vec![1u8; size]).len().min(4096)
    }
}

/// Stands for a third-party audit log, which now and then flushes.
pub mod audit {
    use std::io::Write;
    #[inline(never)]
    pub fn append(id: u32) {
        static CHUNK: [u8; 65536] = [0; 65536];
        if id == 419 && crate::cause("e-fsync") {
            let dir = std::env::var("SHOP_RUN").unwrap_or_else(|_| ".".into());
            let mut file = std::fs::File::create(format!("{dir}/audit.log")).unwrap();
            let start = std::time::Instant::now();
            while start.elapsed().as_millis() < 30 {
                file.write_all(&CHUNK).unwrap();
                file.sync_all().unwrap();
            }
        }
    }
}

/// The price of an item, in cents.
///
/// ```
/// assert_eq!(shop::price(2), 299);
/// ```
#[ust::instrument(shop, price, fields(id))]
pub fn price(id: u32) -> u32 {
    id * 100 + 99
}
