//! The word that a marker tests. Zero is off.
//!
//! ```text
//!  31           20   19      18    17 15       2  0
//! | direct lane   | state | probe | trace 5 .. trace 0 |
//! ```
//!
//! The direct lane follows from the rest. It is the id of the ring set when exactly one trace
//! wants every hit, so that the usual event needs to look at nothing else.

use crate::limits;

/// What one trace does with a site's hits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Off,
    /// Record each in this lane of the trace, which is at most [`Route::LAST_LANE`].
    Lane(u8),
    /// Consult the site's plan.
    Planned,
}

impl Route {
    pub const LAST_LANE: u8 = 5;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gate(pub u32);

impl Gate {
    const ROUTE_BITS: usize = 3;
    const ROUTES: u32 = (1 << (Self::ROUTE_BITS * limits::TRACES)) - 1;
    const PROBE: u32 = Self::ROUTES + 1;
    const STATE: u32 = Self::PROBE << 1;
    /// All but the direct lane.
    const TAKERS: u32 = Self::ROUTES | Self::PROBE | Self::STATE;
    const DIRECT_SHIFT: u32 = 32 - limits::LANE_IDS.ilog2();

    /// Always below [`limits::LANE_IDS`]; 0 if there is none.
    #[inline(always)]
    pub fn direct_lane(self) -> usize {
        (self.0 >> Self::DIRECT_SHIFT) as usize
    }

    #[inline]
    pub fn has_probe(self) -> bool {
        self.0 & Self::PROBE != 0
    }

    /// Whether the state store keeps the site's hits.
    #[inline]
    pub fn is_state(self) -> bool {
        self.0 & Self::STATE != 0
    }

    /// The traces that want the site, by slot.
    #[inline]
    pub fn routes(self) -> impl Iterator<Item = (usize, Route)> {
        let mut left = self.0 & Self::ROUTES;
        std::iter::from_fn(move || {
            let slot = (left != 0).then(|| left.trailing_zeros() as usize / Self::ROUTE_BITS)?;
            let code = left >> (slot * Self::ROUTE_BITS) & 7;
            left ^= code << (slot * Self::ROUTE_BITS);
            Some((slot, if code == 7 { Route::Planned } else { Route::Lane(code as u8 - 1) }))
        })
    }

    /// The slot and route of the one trace that wants the site, if nothing else does.
    #[inline(always)]
    pub fn sole_route(self) -> Option<(usize, Route)> {
        let (slot, route) = self.routes().next()?;
        (self.with_route(slot, Route::Off).0 == 0).then_some((slot, route))
    }

    /// Clears the direct lane, as the two below do.
    #[inline]
    pub fn with_route(self, slot: usize, route: Route) -> Self {
        let code = match route {
            Route::Off => 0,
            Route::Lane(lane) => u32::from(lane) + 1,
            Route::Planned => 7,
        };
        let shift = slot * Self::ROUTE_BITS;
        Self(self.0 & Self::TAKERS & !(7 << shift) | code << shift)
    }

    pub fn with_probe(self, connected: bool) -> Self {
        self.with_bit(Self::PROBE, connected)
    }

    pub fn with_state(self, is_state: bool) -> Self {
        self.with_bit(Self::STATE, is_state)
    }

    fn with_bit(self, bit: u32, is_set: bool) -> Self {
        Self(self.0 & Self::TAKERS & !bit | if is_set { bit } else { 0 })
    }

    /// Fills in the direct lane, given the number of each slot's first lane.
    pub fn settled(self, first_lane: impl Fn(usize) -> u32) -> Self {
        let mut routes = self.routes();
        match (routes.next(), routes.next(), self.has_probe() || self.is_state()) {
            (Some((slot, Route::Lane(lane))), None, false) => {
                let id = first_lane(slot).wrapping_add(lane.into()) % limits::LANE_IDS as u32;
                Self(self.0 & Self::ROUTES | id << Self::DIRECT_SHIFT)
            }
            _ => self,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sole_plain_route_is_direct() {
        let direct = |gate: Gate| gate.settled(|slot| 100 * slot as u32).direct_lane();
        let sole = Gate(0).with_route(5, Route::Lane(2));
        assert_eq!(direct(sole), 502);
        assert_eq!(direct(sole.with_route(1, Route::Lane(0))), 0);
        assert_eq!(direct(sole.with_route(5, Route::Planned)), 0);
        assert_eq!(direct(sole.with_probe(true)), 0);
        assert_eq!(direct(sole.with_state(true).with_probe(false)), 0);
        assert_eq!(sole.settled(|_| 1).with_route(5, Route::Off), Gate(0));
    }
}
