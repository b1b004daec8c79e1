//! Holds a history's stretches in a few bytes each, since every partition has a history.

use std::borrow::Cow;

use super::history::Stretch;
use super::numbers::{Numbers, Reader};
use crate::event::Offset;

/// Packed stretches can only be read in order, so more than these are kept plain.
const PACKED_MAX: usize = 32;

/// Ascending, without overlap.
#[derive(Clone, Debug)]
pub enum Stretches {
    Packed(Stack),
    /// From a response with many spans until the history is folded.
    Plain(Vec<Stretch>),
}

impl Default for Stretches {
    fn default() -> Self {
        Self::Packed(Stack::default())
    }
}

impl Stretches {
    pub fn len(&self) -> usize {
        match self {
            Self::Packed(stack) => stack.len,
            Self::Plain(all) => all.len(),
        }
    }

    pub fn tip(&self) -> Offset {
        match self {
            Self::Packed(stack) => stack.last.to(),
            Self::Plain(all) => all.last().map_or(0, Stretch::to),
        }
    }

    /// Those that end above `offset`.
    pub fn above(&self, offset: Offset) -> Cow<'_, [Stretch]> {
        match self {
            Self::Packed(stack) if stack.last.to() <= offset => Cow::Borrowed(&[]),
            Self::Packed(stack) => Cow::Owned(stack.above(offset)),
            Self::Plain(all) => Cow::Borrowed(&all[all.partition_point(|stretch| stretch.to() <= offset)..]),
        }
    }

    /// Adds one at the tip or beyond, without unpacking any. False if that takes an `edit`.
    pub fn try_append(&mut self, stretch: Stretch) -> bool {
        let Self::Packed(stack) = self else { return false };
        if stretch.from < stack.last.to() || stack.len >= PACKED_MAX {
            return false;
        }
        match stack.last.continued_by(&stretch).filter(|_| stack.len > 0) {
            Some(joined) => stack.last = joined,
            None => stack.push(stretch),
        }
        true
    }

    /// `change` gets at least those that end above `offset`, and the one before, which they may join.
    pub fn edit(&mut self, offset: Offset, change: impl FnOnce(&mut Vec<Stretch>)) {
        match self {
            Self::Packed(stack) => {
                let mut newest = stack.take(offset);
                change(&mut newest);
                if stack.len + newest.len() <= PACKED_MAX {
                    newest.into_iter().for_each(|stretch| stack.push(stretch));
                } else {
                    newest.splice(..0, stack.above(0));
                    *self = Self::Plain(newest);
                }
            }
            Self::Plain(all) => {
                change(all);
                if all.len() <= PACKED_MAX {
                    let mut stack = Stack::default();
                    all.iter().for_each(|&stretch| stack.push(stretch));
                    *self = Self::Packed(stack);
                } else if all.capacity() > 4 * all.len() {
                    all.shrink_to_fit();
                }
            }
        }
    }
}

/// Read from its end, where nearly all the work is.
#[derive(Clone, Debug, Default)]
pub struct Stack {
    /// Most batches only lengthen this one. It is empty while `len` is zero.
    last: Stretch,
    /// Each has five numbers: its distance from the next, its length and its counts. Those that are not zero are pushed,
    /// and then one whose bits say which.
    earlier: Numbers,
    len: usize,
}

impl Stack {
    fn push(&mut self, stretch: Stretch) {
        if self.len > 0 {
            let Stretch { len, records, undecided, aborted, .. } = self.last;
            let mut present = 0;
            for number in [stretch.from - self.last.to(), len.into(), records.into(), undecided.into(), aborted.into()]
            {
                present = present << 1 | u64::from(number > 0);
                if number > 0 {
                    self.earlier.push(number);
                }
            }
            self.earlier.push(present);
        }
        (self.last, self.len) = (stretch, self.len + 1);
    }

    fn pop(&mut self) -> Option<Stretch> {
        self.len = self.len.checked_sub(1)?;
        let mut reader = self.earlier.read();
        let before = read_before(&self.last, &mut reader).unwrap_or_default();
        self.earlier.drop_to(reader.mark());
        Some(std::mem::replace(&mut self.last, before))
    }

    fn above(&self, offset: Offset) -> Vec<Stretch> {
        let mut reader = self.earlier.read();
        let newest_first = std::iter::successors(Some(self.last), |next| read_before(next, &mut reader));
        let mut stretches: Vec<_> = newest_first.take_while(|stretch| stretch.to() > offset).collect();
        stretches.reverse();
        stretches
    }

    /// Takes out those that end above `offset`, and the one before.
    fn take(&mut self, offset: Offset) -> Vec<Stretch> {
        let mut stretches = Vec::with_capacity(PACKED_MAX);
        while let Some(stretch) = self.pop() {
            stretches.push(stretch);
            if stretch.to() <= offset {
                break;
            }
        }
        stretches.reverse();
        stretches
    }
}

fn read_before(next: &Stretch, reader: &mut Reader<'_>) -> Option<Stretch> {
    let present = reader.next()?;
    let mut field = |nth: u32| if present >> nth & 1 == 0 { Some(0) } else { reader.next() };
    let (aborted, undecided, records, len, gap) = (field(0)?, field(1)?, field(2)?, field(3)?, field(4)?);
    let from = next.from - gap - len;
    Some(Stretch {
        from,
        len: len as u32,
        records: records as u32,
        undecided: undecided as u32,
        aborted: aborted as u32,
    })
}
