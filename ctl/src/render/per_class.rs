//! A cache of what is worked out once for all the events of a class.

use std::sync::Arc;

use ust_ctf::{Class, Event};

#[derive(Debug)]
pub struct PerClass<T>(Vec<Option<(Arc<Class>, T)>>);

impl<T> Default for PerClass<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> PerClass<T> {
    #[inline]
    pub fn get(&mut self, event: &Event, prepare: impl FnOnce(&Class) -> T) -> &T {
        if self.0.len() <= event.class_index {
            self.0.resize_with(event.class_index + 1, || None);
        }
        let slot = &mut self.0[event.class_index];
        // Two decoders may give one index to different classes.
        slot.take_if(|(class, _)| !Arc::ptr_eq(class, event.class));
        &slot.get_or_insert_with(|| (Arc::clone(event.class), prepare(event.class))).1
    }
}
