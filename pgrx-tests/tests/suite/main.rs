//! Every test is a module of this one program, so that there is one thing to link.

mod faults;
mod harness;
