//! Oracle Streams and Advanced Queuing: the extension `pg_cdc_streams`.

mod lcr;
