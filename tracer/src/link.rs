//! What a thread, or a span, knows of the span around it.

/// Leads to a span, or to none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// The span's id, or 0 for none. The top two bits say how it came to be in the chain.
    pub marked_span: u64,
    /// The id of the outermost span of its request, with [`Link::CONTINUED`].
    pub request: u64,
}

impl Link {
    pub const NONE: Self = Self { marked_span: 0, request: 0 };
    /// The span has left the chain in which it began, and someone who holds it has entered it. It
    /// stays until that is undone.
    pub const ENTERED: u64 = 1 << 63;
    /// The span belongs to the chain of the code that is polling a future.
    pub const BORROWED: u64 = 1 << 62;
    /// In `request`: it came from another process, and so has the trace id that it was given.
    pub const CONTINUED: u64 = 1 << 63;

    #[inline(always)]
    pub fn borrowed(self) -> Self {
        Self { marked_span: self.marked_span | Self::BORROWED, ..self }
    }

    #[inline(always)]
    pub fn is_borrowed(self) -> bool {
        self.marked_span & Self::BORROWED != 0
    }

    /// The span's id, or 0.
    #[inline(always)]
    pub fn span(self) -> u64 {
        self.marked_span & !(Self::ENTERED | Self::BORROWED)
    }
}
