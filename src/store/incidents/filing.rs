//! Brings the incidents up to date with the findings that have changed.
//!
//! A change that only adds or widens is applied to the totals as a difference. Any other has them added up again.

use std::collections::BTreeMap;

use rusqlite::{OptionalExtension, Result, params};

use super::bonds::{Bonds, class_of};
use super::tally::{Sum, Sums, Tally};
use crate::ledger::Verdict;
use crate::store::database::Tables;
use crate::store::record::{Names, keys, labelled, signed};
use crate::store::{IgnoreRules, Note, StoredFinding, findings, outbox};

/// Files up to `limit` findings. True if there are more.
pub(in crate::store) fn file(tables: &Tables, ignore: &IgnoreRules, limit: usize) -> Result<bool> {
    follow_rules(tables, ignore)?;
    let mut next = tables.prepare_cached("SELECT place, finding FROM unfiled ORDER BY place DESC LIMIT ?")?;
    let queued = next.query_map([signed(limit)], |row| Ok((row.get(0)?, row.get(1)?)))?;
    let queued: Vec<(i64, i64)> = queued.collect::<Result<_>>()?;
    let Some((first, _)) = queued.last() else { return Ok(false) };
    let mut filing = Filing { tables, ignore, parts: BTreeMap::new(), incidents: BTreeMap::new() };
    queued.iter().rev().try_for_each(|(_, number)| filing.refile(*number))?;
    filing.finish()?;
    tables.prepare_cached("DELETE FROM unfiled WHERE place >= ?")?.execute([first])?;
    is_behind(tables)
}

pub(in crate::store) fn is_behind(tables: &Tables) -> Result<bool> {
    tables.prepare_cached("SELECT 1 FROM unfiled")?.exists([])
}

/// Queues the findings that a change of the rules concerns.
fn follow_rules(tables: &Tables, ignore: &IgnoreRules) -> Result<()> {
    let rules = ignore.in_force();
    if tables.prepare_cached("UPDATE facts SET ignore_rules = ?1 WHERE ignore_rules != ?1")?.execute([rules])? == 0 {
        return Ok(());
    }
    let mut select = tables.prepare(&format!("SELECT {}, is_ruled, finding FROM members", Names::COLUMNS))?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        if ignore.matches(&Names::read(row)?) != row.get::<_, bool>("is_ruled")? {
            let number: i64 = row.get("finding")?;
            tables.prepare_cached("INSERT OR IGNORE INTO unfiled (finding) VALUES (?)")?.execute([number])?;
        }
    }
    Ok(())
}

struct Filing<'a> {
    tables: &'a Tables<'a>,
    ignore: &'a IgnoreRules,
    parts: BTreeMap<i64, Change>,
    incidents: BTreeMap<i64, Change>,
}

#[derive(Default)]
struct Change {
    added: Tally,
    removed: Sums,
    /// The difference is not enough.
    is_stale: bool,
}

/// A finding in an incident, as it was last filed.
struct Member {
    names: Names,
    incident: i64,
    part: i64,
    bonds: Bonds,
    id: String,
    tally: Tally,
}

impl Filing<'_> {
    fn refile(&mut self, number: i64) -> Result<()> {
        let stored = findings::by_number(self.tables, number)?;
        // What was filed of a finding that has become unreadable is all that is left of it.
        if stored.is_none()
            && self.tables.prepare_cached("SELECT 1 FROM findings WHERE number = ?")?.exists([number])?
        {
            return Ok(());
        }
        let old = self.member(number)?;
        self.tables.prepare_cached("DELETE FROM members WHERE finding = ?")?.execute([number])?;
        let Some(mut stored) = stored else {
            old.inspect(|old| self.take_out(old, true));
            return Ok(());
        };
        let names = Names::of(&stored.finding);
        let is_ruled = self.ignore.matches(&names);
        stored.ignored |= is_ruled;
        let (bonds, tally) = (Bonds::of(&stored), Tally::of(&stored));
        let is_same = |old: &&Member| {
            !stored.finding.withdrawn
                && old.bonds.class == bonds.class
                && keys(&stored.finding).any(|key| *key == old.id)
        };
        let same = old.as_ref().filter(is_same);
        let widened = same.filter(|old| old.names == names && tally.extent.contains(&old.tally.extent));
        old.iter().for_each(|old| self.take_out(old, widened.is_none()));

        let place = match stored.finding.withdrawn {
            true => None,
            false => {
                let incident = self.incident(number, &stored, bonds, same)?;
                let part = self.part(incident, &names.consumer)?;
                self.incidents.entry(incident).or_default().added.add(&tally);
                self.parts.entry(part).or_default().added.add(&tally);
                if widened.is_none() {
                    self.add_names(part, &names)?;
                }
                self.add_notes(incident, &stored)?;
                Some((incident, part, bonds))
            }
        };
        let finding = &stored.finding;
        let insert = "INSERT INTO members VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        self.tables.prepare_cached(insert)?.execute(params![
            number,
            place.map(|(incident, ..)| incident),
            place.map(|(_, part, _)| part),
            place.map(|(.., bonds)| bonds.class),
            place.and_then(|(.., bonds)| bonds.cause),
            finding.id,
            bonds.time,
            stored.grown().as_microsecond(),
            tally.get(Sum::Open) > 0,
            is_ruled,
            finding.topic_id,
            finding.partition,
            place.and(stored.floor()).map(signed),
            &*names.topic,
            names.kind.label(),
            &*names.consumer,
            &*names.owner,
            &*names.group,
            &*names.client_id,
            &*names.host,
            &*names.principal,
            tally,
        ])?;
        Ok(())
    }

    fn member(&self, number: i64) -> Result<Option<Member>> {
        let columns = format!("{}, incident, part, class, cause, time, id, tally", Names::COLUMNS);
        let sql = format!("SELECT {columns} FROM members WHERE finding = ? AND part IS NOT NULL");
        let mut select = self.tables.prepare_cached(&sql)?;
        let member = select.query_row([number], |row| {
            let bonds = Bonds { class: row.get("class")?, cause: row.get("cause")?, time: row.get("time")? };
            let (incident, part, id, tally) =
                (row.get("incident")?, row.get("part")?, row.get("id")?, row.get("tally")?);
            Ok(Member { names: Names::read(row)?, incident, part, bonds, id, tally })
        });
        member.optional()
    }

    fn take_out(&mut self, old: &Member, is_stale: bool) {
        for change in [self.incidents.entry(old.incident).or_default(), self.parts.entry(old.part).or_default()] {
            change.removed.add(&old.tally.sums);
            change.is_stale |= is_stale;
        }
    }

    /// The incident that it belongs in. Where it binds several, they become one.
    fn incident(&mut self, number: i64, stored: &StoredFinding, bonds: Bonds, same: Option<&Member>) -> Result<i64> {
        let mut bound = match same {
            Some(old) if old.bonds == bonds => Vec::new(),
            _ => bonds.incidents(self.tables, number)?,
        };
        bound.extend(same.map(|old| old.incident));
        bound.sort_unstable();
        bound.dedup();
        let Some((&oldest, others)) = bound.split_first() else {
            let mut insert =
                self.tables.prepare_cached("INSERT INTO incidents (topic, kind, verdict) VALUES (?, ?, ?)")?;
            return insert.insert([
                &*stored.finding.topic,
                class_of(stored.finding.kind).label(),
                stored.finding.verdict.label(),
            ]);
        };
        others.iter().try_for_each(|other| self.merge(*other, oldest))?;
        Ok(oldest)
    }

    fn part(&self, incident: i64, consumer: &str) -> Result<i64> {
        let mut select = self.tables.prepare_cached("SELECT number FROM parts WHERE incident = ? AND consumer = ?")?;
        if let Some(part) = select.query_row(params![incident, consumer], |row| row.get(0)).optional()? {
            return Ok(part);
        }
        let count = "UPDATE incidents SET consumers = consumers + 1 WHERE number = ?";
        self.tables.prepare_cached(count)?.execute([incident])?;
        let insert = "INSERT INTO parts (incident, consumer) VALUES (?, ?)";
        self.tables.prepare_cached(insert)?.insert(params![incident, consumer])
    }

    fn merge(&mut self, from: i64, into: i64) -> Result<()> {
        let sql = "SELECT one.number, other.number FROM parts AS one JOIN parts AS other USING (consumer)
                   WHERE one.incident = ? AND other.incident = ?";
        let mut select = self.tables.prepare_cached(sql)?;
        let doubles = select.query_map([from, into], |row| Ok([row.get(0)?, row.get(1)?]))?;
        for [gone, kept] in doubles.collect::<Result<Vec<[i64; 2]>>>()? {
            for table in ["members", "messages"] {
                self.tables.execute(&format!("UPDATE {table} SET part = ?2 WHERE part = ?1"), [gone, kept])?;
            }
            self.tables.execute("DELETE FROM parts WHERE number = ?", [gone])?;
            self.parts.remove(&gone);
            self.parts.entry(kept).or_default().is_stale = true;
        }
        for table in ["parts", "members", "notes"] {
            let sql = format!("UPDATE OR IGNORE {table} SET incident = ?2 WHERE incident = ?1");
            self.tables.prepare_cached(&sql)?.execute([from, into])?;
        }
        self.tables.prepare_cached("DELETE FROM incidents WHERE number = ?")?.execute([from])?;
        self.incidents.remove(&from);
        self.incidents.entry(into).or_default().is_stale = true;
        Ok(())
    }

    fn add_names(&self, part: i64, names: &Names) -> Result<()> {
        for (field, name) in names.searchable() {
            let mut select = self.tables.prepare_cached("SELECT number FROM names WHERE field = ? AND name = ?")?;
            let number = match select.query_row([field, name], |row| row.get(0)).optional()? {
                Some(number) => number,
                None => self.tables.prepare_cached("INSERT INTO names VALUES (NULL, ?, ?)")?.insert([field, name])?,
            };
            self.tables.prepare_cached("INSERT OR IGNORE INTO part_names VALUES (?, ?)")?.execute([number, part])?;
        }
        Ok(())
    }

    /// One finding carries each note. An acknowledgement stands in for a note that has not arrived, or was never made.
    fn add_notes(&self, incident: i64, stored: &StoredFinding) -> Result<()> {
        let implied = stored.acknowledgement.as_ref().map(Note::from);
        let notes =
            implied.iter().map(|note| ("IGNORE", note)).chain(stored.notes.iter().map(|note| ("REPLACE", note)));
        for (conflict, note) in notes {
            let values = params![incident, note.time.as_microsecond(), findings::encode(note)?];
            self.tables
                .prepare_cached(&format!("INSERT OR {conflict} INTO notes VALUES (?, ?, ?)"))?
                .execute(values)?;
        }
        Ok(())
    }

    fn finish(self) -> Result<()> {
        self.parts.iter().try_for_each(|(part, change)| self.finish_part(*part, change))?;
        self.incidents.iter().try_for_each(|(incident, change)| self.finish_incident(*incident, change))
    }

    fn finish_part(&self, part: i64, change: &Change) -> Result<()> {
        let sql = "SELECT verdict, parts.tally FROM parts JOIN incidents ON incident = incidents.number
                   WHERE parts.number = ?";
        let (verdict, old) = self.totals(sql, part)?;
        let tally = if change.is_stale { self.add_up_members(part)? } else { change.apply(old.clone()) };
        let told = |tally: &Tally| (tally.state(), tally.get(Sum::Max), tally.get(Sum::Findings));
        if told(&tally) != told(&old) {
            outbox::note_change(self.tables, part)?;
        }
        if tally.get(Sum::Findings) == 0 {
            self.tables.prepare_cached("UPDATE messages SET part = NULL WHERE part = ?")?.execute([part])?;
            return self.tables.prepare_cached("DELETE FROM parts WHERE number = ?")?.execute([part]).map(drop);
        }
        let own = "records_max = ?8, time = (SELECT min(time) FROM members WHERE part = ?1),
                   (newest, last_found) = (SELECT finding, time FROM members WHERE part = ?1 ORDER BY time DESC, id DESC)";
        self.save("parts", part, verdict, &tally, own, Some(signed(tally.get(Sum::Max))))
    }

    fn finish_incident(&self, incident: i64, change: &Change) -> Result<()> {
        let (verdict, old) = self.totals("SELECT verdict, tally FROM incidents WHERE number = ?", incident)?;
        let (mut tally, mut consumers) = (change.apply(old), None);
        if change.is_stale {
            let mut select = self.tables.prepare_cached("SELECT tally FROM parts WHERE incident = ?")?;
            (tally, consumers) = (Tally::default(), Some(0));
            for part in select.query_map([incident], |row| row.get(0))? {
                tally.add(&part?);
                consumers = consumers.map(|count| count + 1);
            }
        }
        if tally.get(Sum::Findings) == 0 {
            return self.tables.prepare_cached("DELETE FROM incidents WHERE number = ?")?.execute([incident]).map(drop);
        }
        let own = "consumers = ifnull(?8, consumers), last_found = (SELECT max(time) FROM members WHERE incident = ?1),
                   (id, time) = (SELECT id, time FROM members WHERE incident = ?1 ORDER BY time, id)";
        self.save("incidents", incident, verdict, &tally, own, consumers)
    }

    fn totals(&self, sql: &str, number: i64) -> Result<(Verdict, Tally)> {
        self.tables.prepare_cached(sql)?.query_row([number], |row| {
            Ok((labelled(row, 0, &Verdict::ALL, Verdict::label)?, row.get::<_, Option<_>>(1)?.unwrap_or_default()))
        })
    }

    /// Renews its names too.
    fn add_up_members(&self, part: i64) -> Result<Tally> {
        self.tables.prepare_cached("DELETE FROM part_names WHERE part = ?")?.execute([part])?;
        let sql = format!("SELECT DISTINCT {} FROM members WHERE part = ?", Names::COLUMNS);
        for names in self.tables.prepare_cached(&sql)?.query_map([part], Names::read)? {
            self.add_names(part, &names?)?;
        }
        let (mut select, mut tally) =
            (self.tables.prepare_cached("SELECT tally FROM members WHERE part = ?")?, Tally::default());
        for member in select.query_map([part], |row| row.get(0))? {
            tally.add(&member?);
        }
        Ok(tally)
    }

    /// `own` sets the columns that only `table` has, with `value` as its eighth parameter.
    fn save(
        &self,
        table: &str,
        number: i64,
        verdict: Verdict,
        tally: &Tally,
        own: &str,
        value: Option<i64>,
    ) -> Result<()> {
        let sql = format!(
            "UPDATE {table} SET tally = ?2, rank = ?3, last_time = ?4, open_min = ?5, open_max = ?6,
             open_recoverable = ?7, {own} WHERE number = ?1"
        );
        let [min, max, recoverable] =
            [Sum::OpenMin, Sum::OpenMax, Sum::OpenRecoverable].map(|sum| signed(tally.get(sum)));
        let values = params![number, tally, tally.rank(verdict), tally.extent.last_time, min, max, recoverable, value];
        self.tables.prepare_cached(&sql)?.execute(values).map(drop)
    }
}

impl Change {
    fn apply(&self, mut tally: Tally) -> Tally {
        tally.add(&self.added);
        tally.sums.subtract(&self.removed);
        tally
    }
}
