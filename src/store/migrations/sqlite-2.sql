DROP INDEX findings_by_topic;
DROP INDEX findings_by_client_id;
DROP INDEX findings_by_group_id;
DROP INDEX findings_by_kind;
DROP INDEX findings_by_verdict;
DROP INDEX findings_by_time;

-- One index for each choice of names. The three columns after them have few values, so a search merges one run for each
-- combination that it wants, and reads no entry that it does not return.
CREATE INDEX findings_by_time ON findings (kind, verdict, withdrawn, time, id);
CREATE INDEX findings_by_topic ON findings (topic, kind, verdict, withdrawn, time, id);
CREATE INDEX findings_by_client_id ON findings (client_id, kind, verdict, withdrawn, time, id);
CREATE INDEX findings_by_group_id ON findings (group_id, kind, verdict, withdrawn, time, id);
CREATE INDEX findings_by_topic_client_id ON findings (topic, client_id, kind, verdict, withdrawn, time, id);
CREATE INDEX findings_by_topic_group_id ON findings (topic, group_id, kind, verdict, withdrawn, time, id);
CREATE INDEX findings_by_client_id_group_id ON findings (client_id, group_id, kind, verdict, withdrawn, time, id);
CREATE INDEX findings_by_topic_client_id_group_id
    ON findings (topic, client_id, group_id, kind, verdict, withdrawn, time, id);

-- The findings that have happened again, and so can be active in a period that began after they were found.
CREATE INDEX findings_recurring ON findings (time, id, last_time, topic, client_id, group_id, kind, verdict, withdrawn)
    WHERE last_time > time;
