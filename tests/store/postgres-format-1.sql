-- The rows that format 1 wrote, as pg_dump gave them. A released migration never changes.
CREATE SCHEMA format_1;
SET search_path = format_1;
CREATE TABLE playcall_formats (version integer PRIMARY KEY);
\ir ../../playcall/snapshot/postgres/migrations/1.sql
INSERT INTO format_1.blocks (number, remaining, entries, events) OVERRIDING SYSTEM VALUE VALUES (1, 2, '\x28b52ffd2416b1000092c40b82a178c40131a179c40132c40681a178c4013926b48812', '\x28b52ffd2415a9000092c4087b226e223a20317dc4087b226e223a20327d1233669f');
INSERT INTO format_1.blocks (number, remaining, entries, events) OVERRIDING SYSTEM VALUE VALUES (2, 1, '\x28b52ffd2416b1000091c41382a179c0a46f70656ec4087b226e223a20337d29d087d0', '\x28b52ffd240b59000091c4087b226e223a20337d897e605e');
INSERT INTO format_1.entries (session_id, key, value) VALUES ('a', '\x78', '\x31');
INSERT INTO format_1.entries (session_id, key, value) VALUES ('a', '\x79', '\x32');
INSERT INTO format_1.locks (session_id, owner) VALUES ('a', NULL);
INSERT INTO format_1.log (number, saved, block, place, session_id, root_id) OVERRIDING SYSTEM VALUE VALUES (1, '2027-01-04 16:59:10.788528+00', 1, 0, 'a', NULL);
INSERT INTO format_1.log (number, saved, block, place, session_id, root_id) OVERRIDING SYSTEM VALUE VALUES (2, '2027-01-04 16:59:10.796077+00', 1, 1, 'kid', 'a');
INSERT INTO format_1.log (number, saved, block, place, session_id, root_id) OVERRIDING SYSTEM VALUE VALUES (3, '2027-01-04 16:59:10.797597+00', 2, 0, 'a', NULL);
INSERT INTO format_1.messages (session_id, number, message) OVERRIDING SYSTEM VALUE VALUES ('a', 1, '\x68656c6c6f');
INSERT INTO format_1.playcall_formats (version) VALUES (1);
INSERT INTO format_1.records (session_id, key, value) VALUES ('a', '\x7469746c65', '\x2246697820697422');
INSERT INTO format_1.sessions (id, number, playbook_id, root_id, parent_id, parent_call_id, depth, status, created, updated, folded) OVERRIDING SYSTEM VALUE VALUES ('kid', 2, 'review', 'a', 'a', 'call-1', 1, 'running', '2027-01-04 16:59:10.796077+00', '2027-01-04 16:59:10.796077+00', 0);
INSERT INTO format_1.sessions (id, number, playbook_id, root_id, parent_id, parent_call_id, depth, status, created, updated, folded) OVERRIDING SYSTEM VALUE VALUES ('a', 1, 'fix', 'a', NULL, NULL, 0, 'waiting', '2027-01-04 16:59:10.788528+00', '2027-01-04 16:59:10.797597+00', 1);
INSERT INTO format_1.shared (key, value) VALUES ('\x6c696d6974', '\x31');
INSERT INTO format_1.summaries (session_id, number, cwd, summary, status, due) VALUES ('a', 1, '\x2f776f726b', '\x7b22737461747573223a22717565756564222c22647565223a317d', 'queued', 1);
INSERT INTO format_1.writers (id, batch, seen) VALUES (922269984292778886, 5, '2027-01-04 16:59:10.801155+00');
SELECT pg_catalog.setval('format_1.blocks_number_seq', 2, true);
SELECT pg_catalog.setval('format_1.log_number_seq', 3, true);
SELECT pg_catalog.setval('format_1.messages_number_seq', 1, true);
SELECT pg_catalog.setval('format_1.sessions_number_seq', 3, true);
SELECT pg_catalog.setval('format_1.summaries_number_seq', 1, true);
