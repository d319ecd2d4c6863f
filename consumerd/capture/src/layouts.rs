//! What the translator has learnt about each kind of record, by site.

use ust_abi::catalog::Kind;
use ust_abi::record::Header;
use ust_ctf::ClassId;

const BLOCK_SITES: usize = 64;

/// All the records with one [`Header::layout`].
pub struct Layout {
    pub header: Header,
    pub kinds: Box<[Kind]>,
    /// Words between the time and the fields.
    pub extras: usize,
    pub has_tails: bool,
    /// Its one field is the id of a span, as in the markers that tell of polls and wakes.
    pub holds_span_id: bool,
    pub wanted: bool,
    /// The width of each field, if all are numbers and the records have no context.
    pub widths: Option<Box<[u8]>>,
    /// By whether there is a parent, then by whether a field was cut.
    pub classes: [[Option<ClassId>; 2]; 2],
}

/// In blocks, since a process may hit a few of very many sites.
#[derive(Default)]
pub struct Layouts(Vec<Option<Box<[Vec<Layout>; BLOCK_SITES]>>>);

impl Layouts {
    #[inline(always)]
    pub fn get(&self, header: Header) -> Option<&Layout> {
        let block = self.0.get(header.site() / BLOCK_SITES)?.as_ref()?;
        block[header.site() % BLOCK_SITES].iter().find(|layout| layout.header == header.layout())
    }

    pub fn get_mut(&mut self, header: Header) -> Option<&mut Layout> {
        let block = self.0.get_mut(header.site() / BLOCK_SITES)?.as_mut()?;
        let mut of_site = block[header.site() % BLOCK_SITES].iter_mut();
        of_site.find(|layout| layout.header == header.layout())
    }

    pub fn insert(&mut self, layout: Layout) {
        let site = layout.header.site();
        if self.0.len() <= site / BLOCK_SITES {
            self.0.resize_with(site / BLOCK_SITES + 1, || None);
        }
        let block = self.0[site / BLOCK_SITES]
            .get_or_insert_with(|| Box::new(std::array::from_fn(|_| Vec::new())));
        // Most sites have one layout, and a vector would make room for four.
        block[site % BLOCK_SITES].reserve_exact(1);
        block[site % BLOCK_SITES].push(layout);
    }
}
