//! The program as users run it, against real nvcc, make, CMake and wheels. cuobjdump is the oracle.
#![cfg(unix)]

mod archives;
mod bad_input;
mod build_cmake;
mod build_command;
mod build_make;
mod build_tools;
mod drivers;
mod fix_cmake;
mod fix_cmake_scripts;
mod fix_families;
mod fix_make;
mod fix_makefiles;
mod fix_properties;
mod fix_safety;
mod fix_torch;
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
