-- Keeps a copy of two tables, and a type 2 history of one of them.

CREATE EXTENSION IF NOT EXISTS pg_cdc;

CREATE SCHEMA shop;
CREATE TABLE shop.customers (id int PRIMARY KEY, name text, city text);
CREATE TABLE shop.orders (id int PRIMARY KEY, customer int REFERENCES shop.customers, total numeric(10, 2));
INSERT INTO shop.customers VALUES (1, 'Ada', 'London'), (2, 'Grace', 'New York');
INSERT INTO shop.orders VALUES (10, 1, 25.00), (11, 2, 40.00);

-- Each load purges its window, so each has a subscription of its own.
SELECT * FROM cdc_publish.track('to_mirror', 'shop.customers', 'shop.orders');
SELECT * FROM cdc_publish.track('to_history', 'shop.customers');

-- The first load creates the targets, with the rows that the sources already have.
CREATE SCHEMA mirror;
CREATE SCHEMA history;
SELECT cdc_subscribe.load_window('to_mirror', 'mirror');
SELECT cdc_subscribe.load_window('to_history', 'history', method => 'history');

UPDATE shop.customers SET city = 'Paris' WHERE id = 1;
INSERT INTO shop.orders VALUES (12, 1, 99.90);
DELETE FROM shop.orders WHERE id = 11;

-- A scheduled load need not wait: what it misses comes with the next one.
SELECT cdc_subscribe.wait_for_capture('to_mirror'), cdc_subscribe.wait_for_capture('to_history');
SELECT cdc_subscribe.load_window('to_mirror', 'mirror');
SELECT cdc_subscribe.load_window('to_history', 'history', method => 'history');

SELECT * FROM mirror.orders ORDER BY id;
SELECT * FROM history.customers ORDER BY id, valid_from$;

-- With pg_cron, to load every minute:
-- SELECT cron.schedule('mirror', '* * * * *', $$SELECT cdc_subscribe.load_window('to_mirror', 'mirror')$$);
