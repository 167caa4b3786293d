-- Records who changed a table, when, and from what to what.

CREATE EXTENSION IF NOT EXISTS pg_cdc;

CREATE SCHEMA bank;
CREATE TABLE bank.accounts (id int PRIMARY KEY, balance numeric(12, 2));

-- In a synchronous set, a change commits with its record or not at all.
-- The automatic purge leaves alone a change table that has no subscription.
CREATE SCHEMA audit;
SELECT cdc_publish.create_change_set('audit', change_source_name => 'sync_source');
SELECT cdc_publish.create_change_table('audit', 'accounts_ct', 'audit', 'bank', 'accounts',
                                       user_id => 'Y', "timestamp" => 'Y', context => 'Y');

-- One row for each change. The two images of an update have the same rsid$.
CREATE VIEW audit.trail AS
SELECT rsid$ AS position, timestamp$ AS changed_at, username$ AS login, context$ AS end_user,
       CASE min(operation$) WHEN 'I' THEN 'insert' WHEN 'UN' THEN 'update' WHEN 'D' THEN 'delete'
                            WHEN 'T' THEN 'truncate' ELSE 'see cdc_monitor.markers' END AS action,
       coalesce(min(id) FILTER (WHERE operation$ = 'UN'), min(id)) AS id,
       min(balance) FILTER (WHERE operation$ IN ('UU', 'D')) AS old_balance,
       min(balance) FILTER (WHERE operation$ IN ('UN', 'I')) AS new_balance
FROM audit.accounts_ct
GROUP BY rsid$, timestamp$, username$, context$;

-- Behind a connection pool everybody has one login, so the application says whom it acts for.
SET pg_cdc.context = 'ada';
INSERT INTO bank.accounts VALUES (1, 100);
SET pg_cdc.context = 'grace';
UPDATE bank.accounts SET balance = balance - 30;
SET pg_cdc.context = 'alan';
DELETE FROM bank.accounts;
RESET pg_cdc.context;

SELECT * FROM audit.trail ORDER BY position;
