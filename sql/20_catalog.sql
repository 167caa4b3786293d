-- The fields are explained in src/catalog/. Every table has a primary key, which keeps it writable
-- under a FOR ALL TABLES publication. There are no foreign keys: an action would not run under
-- session_replication_role = replica, a check would use the snapshot of the application's
-- transaction, and a parallel restore loads the tables in any order.

CREATE TABLE cdc_internal.change_source (
    name text COLLATE "C" PRIMARY KEY,
    description text,
    kind text NOT NULL,
    publisher regrole,
    link text,
    standby text,
    label text,
    identity text,
    first_scn bigint,
    is_claimed boolean NOT NULL DEFAULT false,
    is_enabled boolean NOT NULL DEFAULT true,
    created timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE cdc_internal.change_set (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text COLLATE "C" NOT NULL UNIQUE,
    source_name text COLLATE "C" NOT NULL,
    description text,
    publisher regrole,
    vendor text NOT NULL DEFAULT 'oracle',
    is_synchronous boolean NOT NULL,
    is_enabled boolean NOT NULL,
    is_remote boolean NOT NULL DEFAULT false,
    is_source_enabled boolean NOT NULL DEFAULT true,
    publication text,
    remote_slot text,
    first_scn bigint,
    has_ended boolean NOT NULL DEFAULT false,
    stop_on_ddl boolean NOT NULL DEFAULT false,
    ddl_passed pg_lsn NOT NULL DEFAULT '0/0',
    begin_date timestamptz,
    end_date timestamptz,
    stop_position pg_lsn,
    stop_time timestamptz,
    retention interval DEFAULT '24 hours', -- NULL is for ever
    max_age interval,
    max_size bigint,
    cscn_offset bigint NOT NULL DEFAULT 0,
    rsid_offset bigint NOT NULL DEFAULT 0,
    slot_id bigint,
    interruption text,
    notifies boolean NOT NULL DEFAULT false,
    channel text NOT NULL
        GENERATED ALWAYS AS (CASE WHEN octet_length(name) <= 59 THEN 'cdc_' || name ELSE 'cdc$' || id::text END) STORED,
    created timestamptz NOT NULL DEFAULT now(),
    status_changed timestamptz NOT NULL DEFAULT now()
);

-- Apart from change_set, so that the worker never waits for a publisher's transaction.
CREATE TABLE cdc_internal.progress (
    set_id integer PRIMARY KEY,
    slot_id bigint,
    bookmark pg_lsn NOT NULL DEFAULT '0/0',
    last_cscn bigint NOT NULL DEFAULT 0,
    last_rsid bigint NOT NULL DEFAULT 0,
    last_commit_time timestamptz,
    complete_at timestamptz,
    parked_bytes bigint,
    timeline integer
) WITH (fillfactor = 10);

CREATE TABLE cdc_internal.parked (
    set_id integer,
    position pg_lsn,
    part integer,
    commit_time timestamptz NOT NULL,
    xid bigint,
    record bytea NOT NULL,
    PRIMARY KEY (set_id, position, part)
);

CREATE TABLE cdc_internal.problem (
    set_id integer PRIMARY KEY,
    has_stopped boolean NOT NULL,
    failures integer NOT NULL DEFAULT 1,
    happened timestamptz NOT NULL DEFAULT now(),
    sqlstate text NOT NULL,
    message text NOT NULL,
    detail text,
    remedy text,
    ddl_position pg_lsn,
    later_error text
);

CREATE TABLE cdc_internal.change_table (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    set_id integer NOT NULL,
    relation regclass NOT NULL UNIQUE,
    source regclass,
    remote_source oid,
    source_schema text COLLATE "C" NOT NULL,
    source_name text COLLATE "C" NOT NULL,
    is_source_dropped boolean NOT NULL DEFAULT false,
    keeps_old boolean NOT NULL,
    keeps_new boolean NOT NULL,
    skips_unchanged boolean NOT NULL,
    has_all_columns boolean NOT NULL,
    excluded_columns smallint[] NOT NULL DEFAULT '{}',
    obstacle text,
    on_content_change text NOT NULL,
    allows_switch boolean NOT NULL,
    key_columns smallint[] NOT NULL,
    storage_parameters text[] NOT NULL,
    start_position pg_lsn NOT NULL,
    created_by bigint NOT NULL,
    created timestamptz NOT NULL DEFAULT now(),
    rewrites integer NOT NULL DEFAULT 0
);
CREATE INDEX ON cdc_internal.change_table (set_id);
CREATE INDEX ON cdc_internal.change_table (source);

CREATE TABLE cdc_internal.change_column (
    id bigint GENERATED ALWAYS AS IDENTITY,
    table_id integer,
    name text COLLATE "C",
    source_number smallint,
    last_name text,
    added_after bigint NOT NULL,
    added_at bigint,
    initial_value text,
    initial_type text,
    PRIMARY KEY (table_id, name)
);

CREATE TABLE cdc_internal.segment (
    table_id integer,
    number integer,
    relation regclass NOT NULL UNIQUE,
    after bigint NOT NULL,
    through bigint,
    closed timestamptz,
    PRIMARY KEY (table_id, number)
);

-- Not in change_table, whose rows the application's DDL updates: neither may wait for the other.
CREATE TABLE cdc_internal.purged (
    table_id integer PRIMARY KEY,
    through bigint NOT NULL,
    latest_commit timestamptz NOT NULL
);

CREATE TABLE cdc_internal.marker (
    table_id integer,
    cscn bigint,
    operation text,
    rsid bigint NOT NULL,
    cause text NOT NULL,
    PRIMARY KEY (table_id, cscn, operation)
);

CREATE TABLE cdc_internal.load (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    table_id integer NOT NULL,
    is_initial boolean NOT NULL,
    supersedes_from bigint,
    requested timestamptz NOT NULL DEFAULT now(),
    error text,
    -- NULL until it is served.
    cscn bigint,
    rows bigint,
    finished timestamptz
);
CREATE INDEX ON cdc_internal.load (table_id);

CREATE TABLE cdc_internal.ddl_history (
    table_id integer,
    cscn bigint,
    rsid bigint,
    commit_time timestamptz NOT NULL,
    username text,
    operation integer NOT NULL,
    statement text NOT NULL,
    retypes boolean NOT NULL,
    PRIMARY KEY (table_id, cscn, rsid)
);

CREATE TABLE cdc_internal.source (
    relation regclass PRIMARY KEY,
    columns json NOT NULL,
    had_deferrable_key boolean NOT NULL DEFAULT false
);

CREATE TABLE cdc_internal.source_member (
    relation regclass,
    source regclass,
    PRIMARY KEY (relation, source)
);
CREATE INDEX ON cdc_internal.source_member (source);

CREATE TABLE cdc_internal.former_name (
    source regclass,
    schema text COLLATE "C",
    name text COLLATE "C",
    is_taken boolean NOT NULL DEFAULT false,
    given_up timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (source, schema, name)
);

CREATE TABLE cdc_internal.former_identity (
    relation regclass PRIMARY KEY,
    identity text NOT NULL,
    index oid, -- a restore would not find a regclass, as it creates indexes last
    index_name name
);

CREATE TABLE cdc_internal.subscription (
    handle integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text COLLATE "C" NOT NULL UNIQUE,
    set_id integer NOT NULL,
    subscriber regrole NOT NULL,
    description text,
    is_active boolean NOT NULL DEFAULT false,
    handles_markers boolean NOT NULL,
    low bigint NOT NULL DEFAULT 0,
    high bigint NOT NULL DEFAULT 0,
    accepted_through bigint NOT NULL DEFAULT 0,
    created timestamptz NOT NULL DEFAULT now(),
    last_extended timestamptz,
    last_purged timestamptz
) WITH (fillfactor = 50);

CREATE TABLE cdc_internal.subscribed_table (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    handle integer NOT NULL,
    table_id integer,
    view regclass UNIQUE,
    columns text[] COLLATE "C" NOT NULL,
    has_all_columns boolean NOT NULL,
    row_filter text,
    filter_columns text[] COLLATE "C" NOT NULL,
    net_view regclass UNIQUE,
    net_schema text,
    net_name text,
    net_key text[] COLLATE "C",
    net_key_since bigint,
    UNIQUE (handle, table_id)
);
CREATE INDEX ON cdc_internal.subscribed_table (table_id);

CREATE TABLE cdc_internal.merge_target (
    handle integer,
    table_id integer,
    relation regclass UNIQUE,
    method text NOT NULL,
    merged_through bigint NOT NULL,
    not_before timestamptz,
    key text[] COLLATE "C",
    names text[] COLLATE "C" NOT NULL,
    types text[] NOT NULL,
    had_rows boolean NOT NULL,
    PRIMARY KEY (handle, table_id, relation)
) WITH (fillfactor = 50);

CREATE TABLE cdc_internal.tracking (
    set_id integer PRIMARY KEY,
    view_schema text NOT NULL,
    source_schemas text[] COLLATE "C" NOT NULL DEFAULT '{}'
);

-- For pg_cdc_mssql.

CREATE TABLE cdc_internal.capture_instance (
    table_id integer PRIMARY KEY,
    name text COLLATE "C" NOT NULL UNIQUE,
    supports_net_changes boolean NOT NULL,
    role_name text,
    index_name text,
    tablespace text,
    low bigint NOT NULL,
    is_starting boolean NOT NULL DEFAULT false
);

CREATE TABLE cdc_internal.commit_time (
    time timestamptz,
    xid bigint,
    lsn bytea PRIMARY KEY
);

CREATE TABLE cdc_internal.job (
    job_type text PRIMARY KEY,
    maxtrans bigint NOT NULL,
    maxscans bigint NOT NULL,
    continuous bigint NOT NULL,
    pollinginterval bigint NOT NULL,
    retention bigint NOT NULL,
    threshold bigint NOT NULL,
    job_id uuid NOT NULL DEFAULT gen_random_uuid()
);

CREATE TABLE cdc_internal.scan_error (
    happened timestamptz PRIMARY KEY,
    session bigint NOT NULL,
    position bigint NOT NULL,
    message text NOT NULL
);

-- For pg_cdc_streams.

CREATE TABLE cdc_internal.process (
    set_id integer PRIMARY KEY,
    kind text NOT NULL,
    queue_id integer NOT NULL,
    rule_set integer,
    negative_rule_set integer,
    settings json NOT NULL
);

CREATE TABLE cdc_internal.captured_table (
    set_id integer,
    source regclass,
    start_position pg_lsn NOT NULL,
    added_by bigint,
    end_position pg_lsn,
    added timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (set_id, source)
);
CREATE INDEX ON cdc_internal.captured_table (source);

CREATE TABLE cdc_internal.captured_name (
    set_id integer,
    schema text COLLATE "C",
    name text COLLATE "C",
    source regclass NOT NULL,
    taken timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (set_id, schema, name)
);
CREATE INDEX ON cdc_internal.captured_name (source);

CREATE TABLE cdc_internal.uncaptured_table (
    set_id integer,
    source regclass,
    cause text NOT NULL,
    PRIMARY KEY (set_id, source)
);

CREATE SEQUENCE cdc_internal.rule_number;

CREATE TABLE cdc_internal.rule (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    owner text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    creator regrole NOT NULL,
    definition json NOT NULL,
    only_name text COLLATE "C" GENERATED ALWAYS AS (definition ->> 'only_name') STORED,
    UNIQUE (owner, name)
);

CREATE TABLE cdc_internal.rule_set (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    owner text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    creator regrole NOT NULL,
    comment text,
    UNIQUE (owner, name)
);

CREATE TABLE cdc_internal.rule_set_member (
    set_id integer,
    rule_id integer,
    comment text,
    PRIMARY KEY (set_id, rule_id)
);
CREATE INDEX ON cdc_internal.rule_set_member (rule_id);

CREATE TABLE cdc_internal.apply_setting (
    kind text NOT NULL,
    schema text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    qualifier text COLLATE "C" NOT NULL,
    apply_id integer NOT NULL,
    maker regrole NOT NULL,
    value json NOT NULL,
    made bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY
);
CREATE INDEX ON cdc_internal.apply_setting (schema, name);

-- The error queue.
CREATE TABLE cdc_internal.stored_transaction (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    process_id integer NOT NULL,
    source_database text,
    source_id text,
    commit_scn bigint,
    commit_time timestamptz,
    failed timestamptz,
    message_number bigint,
    message_count bigint,
    error_number integer,
    sqlstate text,
    message text,
    detail text
);
CREATE INDEX ON cdc_internal.stored_transaction (process_id, id);

CREATE TABLE cdc_internal.stored_message (
    transaction_id bigint,
    number bigint,
    message text NOT NULL,
    PRIMARY KEY (transaction_id, number)
);

CREATE TABLE cdc_internal.scn_offset (value bigint PRIMARY KEY CHECK (value > 0));

CREATE SEQUENCE cdc_internal.parcel_number;

CREATE TABLE cdc_internal.parcel (
    process_id integer,
    number bigint,
    part integer,
    created timestamptz NOT NULL DEFAULT now(),
    is_mail boolean NOT NULL,
    transactions integer NOT NULL,
    done integer NOT NULL DEFAULT 0,
    first_scn bigint,
    first_time timestamptz,
    data bytea NOT NULL,
    PRIMARY KEY (process_id, number, part)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_index_cleanup = on,
        toast.autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_threshold = 5000, toast_tuple_target = 8160);
-- It is compressed already.
ALTER TABLE cdc_internal.parcel ALTER data SET STORAGE EXTERNAL;

CREATE TABLE cdc_internal.given_name (name text PRIMARY KEY);

CREATE TABLE cdc_internal.outbound (
    process_id integer PRIMARY KEY,
    number bigint,
    created timestamptz,
    heard timestamptz,
    applied_through timestamptz,
    report json
) WITH (fillfactor = 10);

CREATE TABLE cdc_internal.instantiation (
    process_id integer,
    id bigint,
    request json NOT NULL,
    PRIMARY KEY (process_id, id)
);

CREATE TABLE cdc_internal.inbound (
    path text COLLATE "C" PRIMARY KEY,
    queue_id integer NOT NULL,
    sender regrole NOT NULL,
    source_database text NOT NULL,
    source_id text NOT NULL,
    number bigint,
    created timestamptz,
    own_number bigint NOT NULL,
    own_part integer NOT NULL,
    step bigint NOT NULL,
    complete_at timestamptz,
    heard timestamptz NOT NULL
) WITH (fillfactor = 10);

CREATE TABLE cdc_internal.downstream_table (
    set_id integer,
    source oid,
    start_position pg_lsn NOT NULL,
    PRIMARY KEY (set_id, source)
);

CREATE TABLE cdc_internal.row_version (
    relation regclass,
    key bytea,
    time timestamptz NOT NULL,
    origin text COLLATE "C" NOT NULL,
    -- Set only until that transaction commits.
    writer bigint,
    PRIMARY KEY (relation, key)
);
CREATE INDEX ON cdc_internal.row_version (writer) WHERE writer IS NOT NULL;

CREATE TABLE cdc_internal.conflict (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    resolved timestamptz NOT NULL DEFAULT clock_timestamp(),
    apply_name text,
    owner regrole NOT NULL,
    conflict text NOT NULL,
    method text NOT NULL,
    has_record_won boolean,
    target_row text,
    record text NOT NULL
);

CREATE TABLE cdc_internal.trail (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    owner regrole NOT NULL,
    is_reported boolean NOT NULL DEFAULT false,
    label text NOT NULL,
    database text NOT NULL,
    process text NOT NULL,
    kind text NOT NULL,
    action text NOT NULL,
    source_database text NOT NULL,
    position text NOT NULL,
    schema text,
    name text,
    command text,
    transaction_id text,
    scn bigint,
    happened timestamptz NOT NULL,
    UNIQUE (source_database, position, database, process, action)
);

CREATE TABLE cdc_internal.comparison (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text COLLATE "C" NOT NULL UNIQUE,
    owner regrole NOT NULL,
    definition json NOT NULL,
    slice bigint NOT NULL DEFAULT 0
);

CREATE TABLE cdc_internal.comparison_scan (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    comparison_id integer NOT NULL,
    state json NOT NULL,
    updated timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE cdc_internal.comparison_row (
    scan_id bigint,
    number bigint,
    key text[] NOT NULL,
    is_local boolean NOT NULL,
    is_remote boolean NOT NULL,
    differs boolean NOT NULL DEFAULT true,
    PRIMARY KEY (scan_id, number)
);

-- As a staging database.

CREATE TABLE cdc_internal.remote_table (
    set_id integer,
    oid oid,
    state json NOT NULL,
    PRIMARY KEY (set_id, oid)
);

CREATE TABLE cdc_internal.leftover (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    source_name text NOT NULL,
    publisher regrole NOT NULL,
    link text NOT NULL,
    standby text,
    identity text NOT NULL,
    label text NOT NULL,
    publication text NOT NULL,
    slot text NOT NULL,
    tables text NOT NULL,
    created_by bigint NOT NULL,
    error text
);

-- As another database's source.

CREATE TABLE cdc_internal.reservation (
    first_scn bigint PRIMARY KEY,
    name text COLLATE "C" NOT NULL,
    has_slot boolean NOT NULL DEFAULT false,
    claimed_by text,
    created timestamptz NOT NULL DEFAULT now(),
    expires timestamptz NOT NULL
);

CREATE TABLE cdc_internal.served_table (
    source regclass,
    publication text COLLATE "C",
    needs_notes boolean NOT NULL,
    PRIMARY KEY (source, publication)
);

-- Where the catalog's contents were made. A dump leaves it out.
CREATE TABLE cdc_internal.home (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    cluster bigint NOT NULL,
    database oid NOT NULL
);

CREATE TABLE cdc_internal.secret (token uuid PRIMARY KEY);

INSERT INTO cdc_internal.secret VALUES (gen_random_uuid());

INSERT INTO cdc_internal.change_source (name, description, kind)
VALUES ('hotlog_source', 'HOTLOG CHANGE SOURCE', 'HOTLOG'), ('sync_source', 'SYNCHRONOUS CHANGE SOURCE', 'SYNCHRONOUS');

INSERT INTO cdc_internal.change_set (name, source_name, description, is_synchronous, is_enabled)
VALUES ('sync_set', 'sync_source', 'SYNCHRONOUS CHANGE SET', true, true);

INSERT INTO cdc_internal.progress (set_id) SELECT id FROM cdc_internal.change_set;

