//! No key is ever lost, and every replica agrees on keys.

pub mod database;
pub mod faults;
pub mod following;
pub mod races;
