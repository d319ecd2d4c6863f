//! A `tracing` field has no type until it is given a value. So a recording checks `--where` once
//! more, against the classes that arrive.

use std::sync::Arc;

use ust_abi::filter::Expr;
use ust_ctf::{Class, Role};
use ust_filter::{Marker, Reach};

pub struct TypeCheck {
    /// `None` once the user has been warned.
    condition: Option<Expr>,
    /// Those that have a field of the condition's.
    classes: Vec<Arc<Class>>,
    checked: usize,
}

impl TypeCheck {
    pub fn new(condition: Expr) -> Self {
        Self { condition: Some(condition), classes: Vec::new(), checked: 0 }
    }

    #[cold]
    pub fn add(&mut self, class: &Arc<Class>) {
        let mut names = self.condition.iter().flat_map(Expr::fields);
        // Late fields are checked as those of a span, so there must be one.
        let is_span =
            class.role == Role::Begin && !self.classes.iter().any(|it| it.role == Role::Begin);
        if is_span || names.any(|(name, _)| class.fields.iter().any(|field| field.name == name)) {
            self.classes.push(Arc::clone(class));
        }
    }

    pub fn take_warning(&mut self) -> Option<String> {
        if std::mem::replace(&mut self.checked, self.classes.len()) == self.checked {
            return None;
        }
        let markers = self.classes.iter().filter_map(|class| Marker::of_class(class));
        let error =
            ust_filter::check(self.condition.as_ref()?, Reach::Requests, markers, true).err()?;
        self.condition = None;
        Some(format!("a comparison in --where is always false: {}", error.message))
    }
}
