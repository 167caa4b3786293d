//! Oracle Streams and Advanced Queuing: the extension `pg_cdc_streams`.

mod aq;
mod aqadm;
mod lcr;
mod messaging;
