//! A message that notes whether a template reads its content.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use minijinja::Value;
use minijinja::value::{Enumerator, Object};

#[derive(Debug)]
pub struct Watched {
    fields: Value,
    is_read: AtomicBool,
}

impl Watched {
    /// `fields` has a role and a content.
    pub fn new(fields: Value) -> Arc<Self> {
        Arc::new(Self { fields, is_read: AtomicBool::new(false) })
    }

    pub fn is_read(&self) -> bool {
        self.is_read.load(Ordering::Relaxed)
    }
}

impl Object for Watched {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.is_read.fetch_or(key.as_str() == Some("content"), Ordering::Relaxed);
        self.fields.get_item(key).ok().filter(|value| !value.is_undefined())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Str(&["role", "content"])
    }
}
