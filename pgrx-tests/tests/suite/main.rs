//! Every test is a module of this one program, so that there is one thing to link.

mod cookbook;
mod crashes;
mod faults;
mod harness;
mod lifecycle;
mod markers;
mod purge;
mod resources;
mod scene;
mod settings;
mod start;
mod upgrade;
mod windows;
