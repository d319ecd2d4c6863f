//! What the translator has learnt about each kind of record, by site.

use ust_abi::record::Header;
use ust_ctf::ClassId;

use crate::fields::Fields;

const BLOCK_SITES: usize = 64;

/// All the records that have one [`Header::layout`], and whose fields one site describes.
pub struct Layout {
    pub header: Header,
    pub fields: Fields,
    /// Words between the time and the fields.
    pub extras: usize,
    pub wanted: bool,
    /// The width of each field, if all are numbers and the records need no more than copying.
    pub widths: Option<Box<[u8]>>,
    /// By whether there is a parent, then by whether a field was cut.
    pub classes: [[Option<ClassId>; 2]; 2],
}

/// By the site that describes the fields. In blocks, since a process may hit a few of very many sites.
#[derive(Default)]
pub struct Layouts(Vec<Option<Box<[Vec<Layout>; BLOCK_SITES]>>>);

impl Layouts {
    #[inline(always)]
    pub fn get(&self, site: usize, header: Header) -> Option<&Layout> {
        let block = self.0.get(site / BLOCK_SITES)?.as_ref()?;
        block[site % BLOCK_SITES].iter().find(|layout| layout.header == header.layout())
    }

    pub fn get_mut(&mut self, site: usize, header: Header) -> Option<&mut Layout> {
        let block = self.0.get_mut(site / BLOCK_SITES)?.as_mut()?;
        block[site % BLOCK_SITES].iter_mut().find(|layout| layout.header == header.layout())
    }

    pub fn insert(&mut self, site: usize, layout: Layout) {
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
