//! The program as users run it, against real nvcc, make, CMake and wheels. cuobjdump is the oracle.
#![cfg(unix)]

mod build_cmake;
mod build_make;
mod fix_cmake;
mod fix_make;
mod flags;
mod inspect;
mod layers;
mod oracle;
mod sandbox;
mod toolkits;
mod tools;
mod undo;
mod verify;
