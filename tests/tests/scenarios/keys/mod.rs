//! No key is ever lost, and every replica agrees on keys.

pub mod database;
pub mod doubt;
pub mod faults;
pub mod following;
pub mod races;
pub mod refusing;
pub mod released;
pub mod returning;
pub mod steps;
