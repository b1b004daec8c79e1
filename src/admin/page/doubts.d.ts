/** Why each doubt keeps a finding a suspect. `mod.rs` serves it, in the ledger's own words. */
export const DOUBTS: Record<string, string>;
