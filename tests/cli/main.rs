//! The program as users run it, against real nvcc, make, CMake and wheels. cuobjdump is the oracle.
#![cfg(unix)]

mod archives;
mod bad_input;
mod build_cmake;
mod build_make;
mod drivers;
mod fix_cmake;
mod fix_make;
mod flags;
mod images;
mod inspect;
mod layers;
mod oracle;
mod packages;
mod policy;
mod published;
mod reports;
mod samples;
mod sandbox;
mod toolkits;
mod tools;
mod undo;
mod verify;
