//! Little-endian numbers and strings, for the parts of the segment that vary in length.

use zerocopy::FromBytes;

/// Reads from the front. Every method gives `None` where the bytes run out.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    pub fn plain<T: FromBytes>(&mut self) -> Option<T> {
        T::read_from_bytes(self.take(size_of::<T>())?).ok()
    }

    pub fn u8(&mut self) -> Option<u8> {
        self.plain()
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.plain().map(u32::from_le_bytes)
    }

    pub fn counted(&mut self) -> Option<&'a [u8]> {
        let len = self.u32()?;
        self.take(len as usize)
    }

    pub fn counted_text(&mut self) -> Option<String> {
        Some(String::from_utf8_lossy(self.counted()?).into_owned())
    }

    pub fn terminated_text(&mut self) -> Option<String> {
        let len = self.0.iter().position(|&byte| byte == 0)?;
        Some(String::from_utf8_lossy(&self.take(len + 1)?[..len]).into_owned())
    }

    /// A count, then that many items, each at least a byte long.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.u32()?).map(|_| item(self)).collect()
    }
}

pub fn put_count(out: &mut Vec<u8>, count: usize) {
    out.extend((count as u32).to_le_bytes());
}

pub fn put_counted(out: &mut Vec<u8>, bytes: &[u8]) {
    put_count(out, bytes.len());
    out.extend(bytes);
}

pub fn put_terminated(out: &mut Vec<u8>, text: &str) {
    out.extend(text.replace('\0', "\u{FFFD}").as_bytes());
    out.push(0);
}
