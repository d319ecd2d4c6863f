//! The tracer where it is compiled out. It offers what `live` does, and no marker is ever on.

use std::io;
use std::sync::Arc;

use ust_abi::catalog::Site;
use ust_abi::record::Ending;
use ust_abi::spec::Rule;
use ust_abi::traceparent::Traceparent;

use crate::argument::Argument;
use crate::link::Link;
use crate::marker::MarkerInfo;
use crate::probe::Callback;

pub mod exported {
    use std::marker::PhantomData;

    use crate::link::Link;
    use crate::{Span, SpanHandle};

    pub struct Site<Fields>(pub PhantomData<Fields>);

    impl<Fields> Site<Fields> {
        #[inline(always)]
        pub fn is_on(&self) -> bool {
            false
        }

        pub fn mark(&self, (): ()) {}

        pub fn begin(&self, (): ()) -> Span {
            Span::none()
        }

        pub fn record(&self, _: SpanHandle, (): ()) {}
    }

    pub fn enter(_: Link) -> Link {
        Link::NONE
    }
}

#[doc(hidden)]
#[macro_export]
macro_rules! __site {
    ($form:tt, $level:tt, $is_state:tt, $line:tt, $count:tt, $strings:tt, $usdt:tt, $($F:ident $field:ident $at:tt $word:tt $tail:tt)*) => {
        #[inline(always)]
        fn __ust_site<$($F: $crate::Field + ?::core::marker::Sized),*>() -> $crate::__private::Site<($(fn(&$F),)*)> {
            $crate::__private::Site(::core::marker::PhantomData)
        }

        fn __ust_arguments<$($F: $crate::Field + ?::core::marker::Sized),*>(
            _: &$crate::__private::Site<($(fn(&$F),)*)>,
            _: ($(&$F,)*),
        ) {
        }
    };
}

#[derive(Debug)]
pub enum OpenSpan {}

impl OpenSpan {
    pub fn id(&self) -> u64 {
        match *self {}
    }

    pub fn recipient(&self) -> Recipient {
        match *self {}
    }

    pub fn set_ending(&mut self, _: Ending) {
        match *self {}
    }

    pub fn detach(&mut self) -> Link {
        match *self {}
    }

    pub fn unlink_inner_spans(&self) {
        match *self {}
    }

    pub fn end(&self) {
        match *self {}
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Recipient {}

#[derive(Debug)]
pub struct HeldSpans;

impl HeldSpans {
    pub fn new(_: Option<Link>) -> Self {
        Self
    }

    pub fn forget(&mut self) {}

    pub fn begin_cancelling(&mut self) {}
}

pub fn traceparent() -> Option<Traceparent> {
    None
}

#[inline(always)]
pub fn within<T>(_: &mut HeldSpans, work: impl FnOnce() -> T) -> T {
    work()
}

#[derive(Debug)]
pub struct RuntimeSite;

impl RuntimeSite {
    pub fn new(_: &Site) -> Option<Self> {
        Some(Self)
    }

    #[inline(always)]
    pub fn is_on(&self) -> bool {
        false
    }

    pub fn mark(&self, _: usize, _: &[Argument<'_>]) {}

    pub fn record(&self, _: Recipient, _: &[Argument<'_>]) {}

    pub fn begin(&self, _: &[Argument<'_>]) -> crate::Span {
        crate::Span::none()
    }
}

pub struct Scratch(Box<[u8]>);

impl Scratch {
    pub fn take() -> Option<Self> {
        Some(Self(vec![0; crate::formatted::SCRATCH_BYTES].into()))
    }
}

impl std::ops::Deref for Scratch {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl std::ops::DerefMut for Scratch {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

pub fn start_flight_recorder(_: Vec<Rule>, _: u64) -> io::Result<()> {
    Ok(())
}

pub fn dump(_: &[u8]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn markers() -> Vec<MarkerInfo> {
    Vec::new()
}

pub fn connect(_: String, _: Arc<Callback>) -> u64 {
    0
}

pub fn disconnect(_: u64) {}
