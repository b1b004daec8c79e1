//! What the ledger remembers. Nothing here decides a verdict.

pub(super) mod connections;
pub(super) mod episode;
pub(super) mod epochs;
pub(super) mod groups;
pub(super) mod history;
pub(super) mod hold;
pub(super) mod log;
pub(super) mod partition;
pub(super) mod sessions;
pub(super) mod sight;
pub(super) mod small_map;
pub(super) mod topics;

/// Iterates in an order that does not depend on the hasher's seed, so that a run can be replayed.
pub(super) type Map<K, V> = indexmap::IndexMap<K, V, foldhash::fast::RandomState>;

/// Takes one word while it is empty, where a `Vec` takes three. Most of a partition's lists are empty.
pub(super) type List<T> = thin_vec::ThinVec<T>;

/// Appends to a list that forgets its oldest entry at `max`.
pub(super) fn push_bounded<T>(list: &mut List<T>, item: T, max: usize) {
    if list.len() >= max {
        list.remove(0);
    }
    // Most of these lists hold one entry, and there is a set of them for every partition.
    list.reserve_exact(1);
    list.push(item);
}
