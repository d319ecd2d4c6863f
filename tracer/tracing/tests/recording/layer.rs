//! The layer, among others.

use tracing_subscriber::filter::filter_fn;

use super::*;

#[test]
fn other_layers_see_what_they_saw_before() {
    fn log_of(subscriber: impl Subscriber + Send + Sync, text: Text) -> Vec<String> {
        let noisy = || {
            info!(target: "beside", "within a field");
            1
        };
        with_default(subscriber, || {
            for round in 0..3 {
                let _shown = info_span!(target: "beside", "shown", round).entered();
                let _hidden = debug_span!(target: "beside", "hidden").entered();
                debug!(target: "beside", round);
                info!(target: "beside", round);
                debug!(target: "beside", n = noisy());
                tracing::warn!(target: "beside", is_debugged = tracing::span_enabled!(target: "guard", Level::DEBUG));
            }
        });
        // The field is evaluated only if the event is wanted, so that much must differ.
        text.lines().into_iter().filter(|line| !line.contains("within a field")).collect()
    }

    /// The layers before ours, and those after it.
    macro_rules! compare {
        ($lines:expr, |$text:ident| [$($inner:expr),*], [$($outer:expr),*]) => {{
            let $text = Text::default();
            let before = log_of(registry()$(.with($inner))*$(.with($outer))*, $text);
            assert_eq!(before.len(), $lines, "{before:#?}");
            for pattern in ["nothing/*", "beside/*"] {
                let $text = Text::default();
                let with_ours = registry()$(.with($inner))*.with(layer())$(.with($outer))*;
                let seen = hits(pattern, || assert_eq!(log_of(with_ours, $text), before));
                assert_eq!(seen.is_empty(), pattern == "nothing/*");
            }
        }};
    }

    let (_turn, info) = (turn(), LevelFilter::INFO);
    compare!(36, |text| [text.log()], []);
    compare!(36, |text| [], [text.log()]);
    compare!(18, |text| [text.log().with_filter(info)], []);
    compare!(18, |text| [], [text.log().with_filter(info)]);
    compare!(18, |text| [info, text.log()], []);
    compare!(18, |text| [], [text.log(), info]);
    compare!(12, |text| [text.log().with_filter(filter_fn(|metadata| metadata.is_event()))], []);
}

#[test]
fn it_records_on_a_subscriber_that_has_no_per_layer_filters() {
    let (_turn, text) = (turn(), Text::default());
    let out = text.clone();
    let log = tracing_subscriber::fmt().without_time().with_writer(move || out.clone()).finish();
    let work =
        || info_span!(target: "fmt", "span").in_scope(|| info!(name: "n", target: "fmt", n = 1));
    let seen = hits("fmt/*", || with_default(log.with(layer()), work));
    assert_eq!(seen, ["+span", "n n=Signed(1) in span", "-span"]);
    assert_eq!(text.lines(), [" INFO span: fmt: n=1"]);
}

#[test]
fn it_records_when_it_arrives_through_a_reload_handle() {
    let (_turn, text) = (turn(), Text::default());
    let (slot, handle) = reload::Layer::new(None::<Box<dyn Layer<Registry> + Send + Sync>>);
    let log = registry().with(slot).with(text.log().with_filter(LevelFilter::INFO));
    let work = || {
        let _earlier = info_span!(target: "elsewhere", "earlier");
        for n in 0..2 {
            debug_span!(target: "late", "span").in_scope(|| debug!(name: "n", target: "late", n));
            handle.reload(Some(layer().boxed())).unwrap();
        }
    };
    let seen = hits("late/*", || with_default(log, work));
    assert_eq!(seen, ["+span", "n n=Signed(1) in span", "-span"]);
    assert!(text.lines().iter().all(|line| line.contains("earlier")));
}
