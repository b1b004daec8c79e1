//! A stack of numbers, in which small ones take a single byte.

/// In bytes. Doubling would leave most stacks half empty.
const GROWTH: usize = 16;

/// Each is in LEB128, backwards.
#[derive(Clone, Debug, Default)]
pub struct Numbers(Vec<u8>);

impl Numbers {
    pub fn push(&mut self, number: u64) {
        if number < 0x80 {
            return self.push_byte(number as u8);
        }
        let highest = number.ilog2() / 7;
        self.push_byte((number >> (7 * highest)) as u8);
        (0..highest).rev().for_each(|nth| self.push_byte((number >> (7 * nth)) as u8 | 0x80));
    }

    /// The last one first.
    pub fn read(&self) -> Reader<'_> {
        Reader(&self.0)
    }

    /// Drops all that a reader had read at its `mark`.
    pub fn drop_to(&mut self, mark: usize) {
        self.0.truncate(mark);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    fn push_byte(&mut self, byte: u8) {
        if self.0.len() == self.0.capacity() {
            self.0.reserve_exact(GROWTH);
        }
        self.0.push(byte);
    }
}

pub struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    pub fn mark(&self) -> usize {
        self.0.len()
    }
}

impl Iterator for Reader<'_> {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        let (mut number, mut shift) = (0, 0);
        loop {
            let &byte = self.0.split_off_last()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
            shift += 7;
        }
    }
}
