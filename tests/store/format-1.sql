-- A store as format 1 wrote it. Every later release must open it, so never edit it.
PRAGMA application_id = 1886151532;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE entries (
        session_id TEXT NOT NULL,
        key TEXT NOT NULL,
        value BLOB NOT NULL,
        PRIMARY KEY (session_id, key)
    );
INSERT INTO "entries" VALUES('root','machine',X'7374617465');
CREATE TABLE records (
        session_id TEXT NOT NULL,
        key TEXT NOT NULL,
        value BLOB NOT NULL,
        PRIMARY KEY (session_id, key)
    );
INSERT INTO "records" VALUES('root','token',X'7431');
CREATE TABLE sessions (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        playbook_id TEXT NOT NULL,
        root_id TEXT NOT NULL,
        parent_id TEXT,
        parent_call_id TEXT,
        depth INTEGER NOT NULL,
        status TEXT NOT NULL,
        created REAL NOT NULL,
        updated REAL NOT NULL,
        last_trace INTEGER
    );
INSERT INTO "sessions" VALUES(1,'root','fix','root',NULL,NULL,0,'suspended',1.79889305467425751681e+09,1.7988930546755433083e+09,3);
INSERT INTO "sessions" VALUES(2,'kid','review','root','root','call-1',1,'waiting',1.7988930546751139164e+09,1.7988930546751139164e+09,2);
CREATE TABLE summaries (
        number INTEGER PRIMARY KEY,
        session_id TEXT NOT NULL UNIQUE,
        cwd BLOB NOT NULL,
        summary BLOB NOT NULL
    );
INSERT INTO "summaries" VALUES(1,'root',X'2F70726F6A656374',X'7B227461736B223A2274696479227D');
CREATE TABLE trace (
        number INTEGER PRIMARY KEY,
        session_id TEXT NOT NULL,
        previous INTEGER,
        events BLOB NOT NULL
    );
INSERT INTO "trace" VALUES(1,'root',NULL,X'7B226E223A20317D0A7B226E223A20327D');
INSERT INTO "trace" VALUES(2,'kid',NULL,X'7B226E223A20337D');
INSERT INTO "trace" VALUES(3,'root',1,X'7B226E223A20347D');
CREATE INDEX roots ON sessions (number) WHERE depth = 0;
CREATE INDEX kinds ON sessions (playbook_id) WHERE depth = 0;
CREATE INDEX families ON sessions (root_id);
CREATE INDEX places ON summaries (cwd)
    ;
COMMIT;
